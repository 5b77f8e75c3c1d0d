// A program tree to MIL text, laid out as Apple's compiler writes it.
#pragma once

#include <string>

#include "mil/program.h"

namespace propane::mil {

// Floats come out in hex, rounded to their type unless that would make them zero or infinite.
std::string print(const Program& program);
// Spells the type as version 1.3 does.
std::string print(const Type& type);

}  // namespace propane::mil
