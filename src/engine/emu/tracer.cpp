#include "engine/emu/tracer.h"

#include <algorithm>
#include <cmath>

namespace propane::engine::emu {
namespace {

// Any large tensor has a few elements so near 0 that they are lost. That is not worth a report.
constexpr double kNotableUnderflowShare = 0.01;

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
  RangeFault overflow{RangeFault::Kind::kOverflow,
                      origin.value,
                      origin.op,
                      origin.line,
                      0,
                      step.writes->elements,
                      0};
  RangeFault underflow = overflow;
  underflow.kind = RangeFault::Kind::kUnderflow;
  int64_t nonzero = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    const auto count = [&](RangeFault& fault) {
      if (fault.count++ == 0) fault.unrounded = exact[i];
    };
    nonzero += exact[i] != 0 ? 1 : 0;
    if (std::isinf(rounded[i]) || std::isinf(frame.out[i])) {
      if (!inherits_infinity || std::isfinite(exact[i])) count(overflow);
    } else if (std::abs(rounded[i]) < std::abs(exact[i]) / 2) {
      count(underflow);
    }
  }

  const auto report = [&](const RangeFault& fault) {
    for (auto it = trace.rbegin(); it != trace.rend() && it->value == fault.value; ++it) {
      if (it->kind == fault.kind) return;
    }
    trace.push_back(fault);
  };
  if (overflow.count > 0) report(overflow);
  if (static_cast<double>(underflow.count) >
      kNotableUnderflowShare * static_cast<double>(nonzero)) {
    report(underflow);
  }
}

}  // namespace propane::engine::emu
