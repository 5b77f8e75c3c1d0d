// What runs correctly, but much slower than it could.
#include <unordered_set>

#include "mil/values.h"
#include "target/product.h"
#include "target/rules/context.h"

namespace propane::target::rules {
namespace {

constexpr Rule kRaggedWidth{"R14", Grade::kConfirmed, "M1, M3", "pad it to a multiple of 64"};
constexpr Rule kSquareWeight{"R39", Grade::kReported, "M4, M4 Max",
                             "split the weight, or pad it by 512 channels"};
constexpr Rule kWorkingSet{"R40", Grade::kReported, "M1, M5", "process fewer tokens at a time"};
constexpr Rule kContraction{"R41", Grade::kConfirmed, "M3-M5",
                            "split it into parts of 2048 or fewer, and add the results"};

void check_widths(const Context& context) {
  constexpr int64_t kLongWidth = 1024;  // This is assumed: the published case is 15731.
  std::unordered_set<int64_t> reported;
  for (const mil::Variable* variable : context.run_time_values()) {
    const int64_t width = variable->type.shape.cols();
    if (width > kLongWidth && width % 64 != 0 && reported.insert(width).second) {
      context.warn(kRaggedWidth, *variable,
                   "{} is {} wide, and such widths run up to 1.6 times slower",
                   mil::quote(variable->name), width);
    }
  }
}

void check_product(const Context& context, const mil::Operation& op, const Product& product) {
  if (product.contraction > kFastContraction)
    context.warn(kContraction, op, "`{}` is slow over {} terms", op.op, product.contraction);
  if (has_slow_weight(product, context.chip) && context.flow.is_constant(*product.y)) {
    context.warn(kSquareWeight, op, "a square weight of {} channels takes about twice as long",
                 product.contraction);
  }
  for (const mil::Operand* operand : {product.x, product.y}) {
    const double size_bytes = mil::size_bytes(*context.scope.type(*operand));
    const auto limit = static_cast<double>(context.chip.working_set_bytes);
    if (context.flow.is_constant(*operand) || size_bytes <= limit) continue;
    context.warn(kWorkingSet, op, "{} has {:.1f} MiB, and {} keeps {:.1f} MiB on the chip",
                 mil::quote(std::get<std::string>(*operand)), size_bytes / 0x1p20,
                 context.chip.name, limit / 0x1p20);
    return;
  }
}

}  // namespace

void check_speed(const Context& context) {
  check_widths(context);
  for (const mil::Operation& op : context.function.operations) {
    if (const auto product = as_product(op, context.scope)) check_product(context, op, *product);
  }
}

}  // namespace propane::target::rules
