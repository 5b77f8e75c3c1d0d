// The commands, each defined in a file of its own and listed in main.cpp.
#pragma once

#include "cli/command.h"

namespace propane::cli {}  // namespace propane::cli
