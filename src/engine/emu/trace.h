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
  int64_t count = 0;     // Of the elements that it happened to,
  int64_t elements = 0;  // out of so many.
  double unrounded = 0;  // What the first of them would have been in fp32.
};

// In the order of the program's ops, and at most one of each kind an op.
using Trace = std::vector<RangeFault>;

// Sorts the elements of one tensor into those that overflowed, underflowed or were kept.
class RangeTally {
 public:
  RangeTally(std::string value, std::string op, int line);

  // An infinite result has overflowed if `was_finite`. One under half its due has underflowed.
  void add(float result, double unrounded, bool was_finite);
  void report(Trace& trace) const;

 private:
  RangeFault overflow_;
  RangeFault underflow_;
  int64_t nonzero_ = 0;
};

}  // namespace propane::engine
