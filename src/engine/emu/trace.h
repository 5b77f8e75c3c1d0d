// Where a run of the emulator left fp16's range, or the accumulator's.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace propane::engine {

struct RangeFault {
  enum class Kind { kOverflow, kUnderflow };

  Kind kind;
  std::string value;  // The variable that the op defines.
  std::string op;
  int line;
  int64_t count;     // Of the elements that it happened to,
  int64_t elements;  // out of so many.
  float unrounded;   // What the first of them would have been in fp32.
};

// In the order of the program's ops, and at most one of each kind an op.
using Trace = std::vector<RangeFault>;

}  // namespace propane::engine
