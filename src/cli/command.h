// The names that every command takes from flags/.
#pragma once

#include "flags/command.h"

namespace propane::cli {

using flags::Command;
using flags::ExitStatus;
using flags::Flag;
using enum flags::ExitStatus;

}  // namespace propane::cli
