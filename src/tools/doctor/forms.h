// One small program for each form of op that the compiler emits.
#pragma once

#include <string>
#include <vector>

#include "compiler/ane/mil_builder.h"

namespace propane::tools {

struct Form {
  std::string name;
  compiler::ProgramFiles files;
};

// The compiler's own emitter writes the forms. They are well behaved on any inputs from -2 to 2.
std::vector<Form> op_forms();

// y = x * factor, on one small tensor.
compiler::ProgramFiles scaling_program(float factor);

}  // namespace propane::tools
