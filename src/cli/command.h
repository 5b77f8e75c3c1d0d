// The names that every command takes from flags/.
#pragma once

#include "commands/command.h"

namespace propane::cli {

using commands::Command;
using commands::ExitStatus;
using commands::Flag;
using enum commands::ExitStatus;

}  // namespace propane::cli
