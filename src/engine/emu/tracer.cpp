#include "engine/emu/tracer.h"

#include <algorithm>
#include <cmath>

namespace propane::engine::emu {
namespace {

std::vector<float> repeat(const Step& step, Frame frame, const Arithmetic& arithmetic) {
  std::vector<float> result(step.writes->elements);
  frame.arithmetic = arithmetic;
  frame.out = result.data();
  step.kernel(frame);
  return result;
}

bool reads_infinity(const Step& step, const Frame& frame) {
  for (size_t i = 0; i < step.reads.size(); ++i) {
    const auto is_infinite = [](float v) { return std::isinf(v); };
    if (std::any_of(frame.in[i], frame.in[i] + step.reads[i].elements, is_infinite)) return true;
  }
  return false;
}

}  // namespace

void trace_step(const Plan& plan, const Step& step, const Frame& frame, Trace& trace) {
  if (!step.can_leave_range) return;
  // Neither an overflow to zero nor an addend lost among four lanes should pass for underflow.
  Arithmetic plain = frame.arithmetic;
  plain.overflow_is_zero = plain.four_lanes = false;
  const std::vector<float> rounded = repeat(step, frame, plain);
  plain.wide_sums = plain.unrounded = true;
  const std::vector<float> exact = repeat(step, frame, plain);
  const bool inherits_infinity = reads_infinity(step, frame);

  const Origin& origin = plan.origins[step.origin];
  RangeTally tally(origin.value, origin.op, origin.line);
  for (size_t i = 0; i < exact.size(); ++i) {
    tally.add(std::isinf(frame.out[i]) ? frame.out[i] : rounded[i], exact[i],
              !inherits_infinity || std::isfinite(exact[i]));
  }
  tally.report(trace);
}

}  // namespace propane::engine::emu
