// A program tree to MIL text, laid out as Apple's compiler writes it.
#pragma once

#include <string>

#include "mil/program.h"

namespace propane::mil {

std::string print(const Program& program);

}  // namespace propane::mil
