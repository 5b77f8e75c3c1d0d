// Marks what libpropane exports. Every other symbol is hidden.
#pragma once

#define PROPANE_EXPORT __attribute__((visibility("default")))
