// MIL text to a program tree.
#pragma once

#include <string_view>

#include "mil/program.h"

namespace propane::mil {

// Reads versions 1.0 and 1.3. Throws Error, starting "<source_name>:<line>:<column>: ".
Program parse(std::string_view text, std::string_view source_name = "model.mil");

}  // namespace propane::mil
