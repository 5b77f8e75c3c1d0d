#include "engine/emu/trace.h"

#include <cmath>
#include <utility>

namespace propane::engine {

RangeTally::RangeTally(std::string value, std::string op, int line)
    : overflow_{RangeFault::Kind::kOverflow, std::move(value), std::move(op), line},
      underflow_(overflow_) {
  underflow_.kind = RangeFault::Kind::kUnderflow;
}

void RangeTally::add(float result, double unrounded, bool was_finite) {
  const auto count = [&](RangeFault& fault) {
    if (fault.count++ == 0) fault.unrounded = unrounded;
  };
  underflow_.elements = ++overflow_.elements;
  if (std::isinf(result)) {
    if (was_finite) count(overflow_);
  } else if (unrounded != 0) {
    ++nonzero_;
    if (std::abs(result) < std::abs(unrounded) / 2) count(underflow_);
  }
}

void RangeTally::report(Trace& trace) const {
  const auto append = [&](const RangeFault& fault) {
    for (auto it = trace.rbegin(); it != trace.rend() && it->value == fault.value; ++it) {
      if (it->kind == fault.kind) return;
    }
    trace.push_back(fault);
  };
  if (overflow_.count > 0) append(overflow_);
  // Any large tensor has a few elements so near 0 that they are lost. Over 1% is worth a report.
  if (100 * underflow_.count > nonzero_) append(underflow_);
}

}  // namespace propane::engine
