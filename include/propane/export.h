// Marks what libpropane exports. All else in it is hidden.
#pragma once

#define PROPANE_EXPORT __attribute__((visibility("default")))
