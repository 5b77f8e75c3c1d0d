// Limits on the size of a tensor.
#include <algorithm>

#include "mil/values.h"
#include "target/product.h"
#include "target/rules/context.h"

namespace propane::target::rules {
namespace {

using mil::quote;

constexpr Rule kExtent{"R2", Grade::kConfirmed, "M1-M3", "split it into tiles"};
constexpr Rule kFixedShape{"R3", Grade::kReported, "M1",
                           "compile one program for each shape, with no empty axis"};
constexpr Rule kChannelPad{"R7", Grade::kConfirmed, "M1, M3 Pro", "`concat` a tensor of zeros"};
constexpr Rule kProductShape{"S4", Grade::kReported, "M2",
                             "split the contraction, or take 256 rows"};

struct Limit {
  std::string_view axis;
  int64_t size;
};

// The axes are batch, depth, channels, height and width; rank 4 has no depth.
Limit limit_of(const Chip& chip, int rank, int axis) {
  switch (rank - axis) {
    case 1: return {"width", chip.max_extent};
    case 2: return {"height", chip.max_extent};
    case 3: return {"channels", chip.max_channels};
    default: return axis == 0 ? Limit{"batch", kMaxBatch} : Limit{"depth", chip.max_extent};
  }
}

void check_tensor(const Context& context, const mil::Variable& variable) {
  const Shape& shape = mil::tensor_shape(variable.type);
  const std::string name = quote(variable.name);
  if (!mil::is_static(shape)) context.error(kFixedShape, variable, "{} has a size of `?`", name);
  if (shape.elements() == 0) context.error(kFixedShape, variable, "{} has a size of 0", name);
  if (shape.rank() > kMaxRank) {
    context.error(kRank, variable, "{} has rank {}, and the limit is {}", name, shape.rank(),
                  kMaxRank);
    return;
  }
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Limit limit = limit_of(context.chip, shape.rank(), axis);
    if (shape[axis] > limit.size) {
      context.error(kExtent, variable, "{} has {} {}, and the limit of {} is {}", name, limit.axis,
                    shape[axis], context.chip.name, limit.size);
    }
  }
}

void check_padding(const Context& context, const mil::Operation& op) {
  // Each of the last axes has a pair of amounts. The channels are the third axis from the end.
  const auto amounts = context.scope.integers(op, "pad").value_or(std::vector<int64_t>());
  if (amounts.size() >= 6 && (amounts.end()[-6] != 0 || amounts.end()[-5] != 0))
    context.error(kChannelPad, op, "`pad` adds channels");
}

void check_matmul(const Context& context, const mil::Operation& op) {
  if (std::max(context.shape(op, "x").rank(), context.shape(op, "y").rank()) == kMaxRank)
    context.error(kRank, op, "`{}` has rank {}", op.op, kMaxRank);
  // 32 and 256 rows compile, and the cause is unknown (joshuaswarren/mil-hwx-compiler).
  const std::optional<Product> product = as_product(op, context.scope);
  if (product && context.flow.is_constant(*product->y) && product->rows == 128 &&
      product->contraction == 8192 && product->columns >= 2048) {
    context.report(error_if(context.chip.generation == 2), kProductShape, op,
                   "M2 refuses 128 rows of 8192 times a constant with 2048 or more columns");
  }
}

}  // namespace

void check_sizes(const Context& context) {
  for (const mil::Variable* variable : context.run_time_values()) check_tensor(context, *variable);
  for (const mil::Operation& op : context.function.operations) {
    if (op.op == "pad") check_padding(context, op);
    if (op.op == "matmul" || op.op == "linear") check_matmul(context, op);
  }
}

}  // namespace propane::target::rules
