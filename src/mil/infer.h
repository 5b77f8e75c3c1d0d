// The types of an op's results, worked out from its arguments.
#pragma once

#include <string>
#include <vector>

#include "mil/scope.h"

namespace propane::mil {

// Both are empty where the text does not settle it: a size is "?", an argument is missing or is
// computed at run time, or the op is not among those that a transformer or a convolution needs.
struct Inference {
  std::vector<Type> results;
  std::string problem;  // This says why no result could fit the arguments.
};

Inference infer(const Operation& op, const Scope& scope);

}  // namespace propane::mil
