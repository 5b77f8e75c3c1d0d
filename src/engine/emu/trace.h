// Where a run of the emulator left fp16's range, or the accumulator's.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace propane::engine {

struct RangeFault {
  enum class Kind { kOverflow, kUnderflow };

  Kind kind;
  std::string value;  // The op defines this variable.
  std::string op;
  int line;
  int64_t count = 0;     // This many elements had the fault.
  int64_t elements = 0;  // The tensor has this many in all.
  double unrounded = 0;  // The first faulty element would have had this value in fp32.
};

// Faults come in the order of the program's ops, with at most one of each kind for an op.
using Trace = std::vector<RangeFault>;

// Sorts the elements of one tensor into those that overflowed, underflowed or were kept.
class RangeTally {
 public:
  RangeTally(std::string value, std::string op, int line);

  // An infinite result overflowed if `was_finite`. One under half of `unrounded` underflowed.
  void add(float result, double unrounded, bool was_finite);
  void report(Trace& trace) const;

 private:
  RangeFault overflow_;
  RangeFault underflow_;
  int64_t nonzero_ = 0;
};

}  // namespace propane::engine
