// What compiles and runs, and silently gives wrong numbers.
#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "mil/slice.h"
#include "mil/values.h"
#include "target/product.h"
#include "target/rules/context.h"

namespace propane::target::rules {
namespace {

using mil::Operation;

constexpr Rule kLiteralRange{"L6", Grade::kLanguage, "all",
                             "keep magnitudes from 2^-24 to 65504, and mask with -65504"};
constexpr Rule kConstantMask{
    "R22", Grade::kConfirmed, "M3 Pro, M4",
    "pass the mask as an input, and `add` it between `matmul` and `softmax`"};
constexpr Rule kCeiling{"R32", Grade::kConfirmed, "M1-M5",
                        "scale it down so that every partial sum stays below 32768"};
constexpr Rule kWidthSlice{"R33", Grade::kConfirmed, "M1-M3, M5 Pro",
                           "use separate inputs, or slice along the channels or the height"};
constexpr Rule kFloor{"R34", Grade::kConfirmed, "M3-M5",
                      "scale it up so that products stay far above 2^-16"};
constexpr Rule kNanTest{"R35", Grade::kReported, "M1", "test for infinity before any subtraction"};
constexpr Rule kLongSoftmax{"R46", Grade::kReported, "M3 Ultra",
                            "spell out `reduce_max`, `sub`, `exp`, `reduce_sum` and `real_div`"};

// Holds the largest magnitude in each fp16 constant that is written in the text.
using Peaks = std::unordered_map<const mil::Value*, double>;

void check_literal(const Context& context, const Operation& op, const mil::Value& value,
                   Peaks& peaks) {
  const auto* literal = std::get_if<mil::Literal>(&value.data);
  if (literal == nullptr || value.type.dtype != "fp16") return;
  double peak = 0;
  std::optional<double> lost;
  for (const double number : mil::flatten(*literal)) {
    const double rounded = mil::round_to("fp16", number);
    if (!lost && (!std::isfinite(rounded) || (rounded == 0 && number != 0))) lost = number;
    peak = std::max(peak, std::fabs(rounded));
  }
  peaks[&value] = peak;
  if (!lost) return;
  if (std::isfinite(*lost)) {
    context.warn(kLiteralRange, op, "{} becomes {} in fp16", *lost, mil::round_to("fp16", *lost));
  } else {
    context.warn(kLiteralRange, op, "a constant is {}, which no program known to run holds", *lost);
  }
}

void check_product(const Context& context, const Operation& op, const Product& product,
                   const Peaks& peaks) {
  for (const mil::Operand* operand : {product.x, product.y}) {
    const auto found = peaks.find(context.scope.constant(*operand));
    if (found == peaks.end()) continue;
    const double peak = found->second;
    if (peak >= kAccumulatorCeiling)
      context.warn(kCeiling, op, "a constant of {} overflows `{}` when it meets a 1", peak, op.op);
    if (peak > 0 && peak <= 0x1p-16) {
      context.warn(kFloor, op, "a constant is at most {}, so `{}` loses its products", peak, op.op);
    }
  }
}

// Returns where on the last axis the op starts to read: the first odd place, or else the last.
int64_t width_offset(const Context& context, const Operation& op) {
  if (const auto axes = mil::read_slice(op, context.scope))
    return axes->empty() ? 0 : axes->back().begin;
  if (op.op == "crop") {
    const auto crop = context.scope.integers(op, "crop_width");
    return crop && !crop->empty() ? crop->front() : 0;
  }
  if (op.op != "split") return 0;
  const std::optional<int64_t> axis = context.scope.integer(op, "axis");
  if (axis != -1 && axis != context.shape(op, "x").rank() - 1) return 0;
  int64_t offset = 0;
  for (size_t i = 0; i + 1 < op.results.size() && offset % 2 == 0; ++i)
    offset += op.results[i].type.shape.cols();
  return offset;
}

void check_width_slice(const Context& context, const Operation& op) {
  const int64_t offset = width_offset(context, op);
  if (offset <= 0 || context.flow.is_constant(op)) return;
  const auto warn = [&](std::string_view symptom) {
    context.warn(kWidthSlice, op, "`{}` starts at {} along the width, which {}", op.op, offset,
                 symptom);
  };
  if (context.chip.width_slice_overflows)
    warn(fmt::format("turns magnitudes above {} into infinity", kWidthSliceCeiling));
  if (context.chip.generation == 3 && offset % 2 != 0) warn("has been about 2% off");
  if (context.chip.generation == 5) warn("has read the wrong column on macOS 27.2");
}

void check_op(const Context& context, const Operation& op) {
  if (op.op == "scaled_dot_product_attention") {
    const mil::Operand* mask = mil::find_operand(op, "attn_mask");
    if (mask != nullptr && context.flow.is_constant(*mask))
      context.warn(kConstantMask, op, "a constant `attn_mask` is silently ignored");
  } else if (op.op == "softmax") {
    const int64_t length = context.length(op, "x", context.scope.integer(op, "axis").value_or(-1));
    if (length > kSafeSoftmaxLength)
      context.warn(kLongSoftmax, op, "`softmax` is over {}, and was 97% off over 15744", length);
  } else if (op.op == "equal" || op.op == "not_equal") {
    const mil::Operand* x = mil::find_operand(op, "x");
    const mil::Operand* y = mil::find_operand(op, "y");
    if (x != nullptr && y != nullptr && *x == *y)
      context.warn(kNanTest, op, "`{}` looks for NaN, which the engine never produces", op.op);
  }
}

}  // namespace

void check_arithmetic(const Context& context) {
  Peaks peaks;
  for (const Operation& op : context.function.operations) {
    mil::for_each_value(op,
                        [&](const mil::Value& value) { check_literal(context, op, value, peaks); });
    if (const auto product = as_product(op, context.scope))
      check_product(context, op, *product, peaks);
    check_width_slice(context, op);
    check_op(context, op);
  }
}

}  // namespace propane::target::rules
