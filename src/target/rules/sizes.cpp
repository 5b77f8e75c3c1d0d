// Limits on the size of a tensor, a kernel or a whole program.
#include <algorithm>
#include <unordered_map>

#include "mil/signatures.h"
#include "mil/values.h"
#include "target/rules/context.h"

namespace propane::target::rules {
namespace {

using mil::quote;

constexpr Rule kRank{"R1", Grade::kReported, "M1", "stay at rank 4"};
constexpr Rule kExtent{"R2", Grade::kConfirmed, "M1-M3", "split it into tiles"};
constexpr Rule kFixedShape{"R3", Grade::kReported, "M1",
                           "compile one program for each shape, with no empty axis"};
constexpr Rule kKernel{"R7", Grade::kConfirmed, "M1, M3 Pro", "use a narrower kernel, such as 1x1"};
constexpr Rule kGroups{"R7", Grade::kConfirmed, "M1, M3 Pro", "choose groups that divide them"};
constexpr Rule kChannelPad{"R7", Grade::kConfirmed, "M1, M3 Pro", "`concat` a tensor of zeros"};
constexpr Rule kDeepConv{"R23", Grade::kConfirmed, "M3 Pro",
                         "split the input channels into tiles, and add the results"};
constexpr Rule kLongProgram{"R38", Grade::kConfirmed, "M1, M3 Pro", "split the program"};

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
  const mil::Type& type = variable.type;
  const Shape& shape = type.kind == mil::Type::Kind::kState ? type.members[0].shape : type.shape;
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

void check_conv(const Context& context, const mil::Operation& op) {
  const Shape& x = context.shape(op, "x");
  const Shape& weight = context.shape(op, "weight");
  if (x.rank() != 4 && x.rank() > 0) {
    const bool has_run = x.rank() == 3 && context.chip.generation >= 4;
    context.report(error_if(!has_run), kRank, op, "`{}` has rank {}, which M1 refuses", op.op,
                   x.rank());
  }
  if (x.rank() < 3 || weight.rank() < 3) return;
  if (weight[-1] > context.chip.max_kernel_width) {
    context.error(kKernel, op, "the kernel is {} wide, and the limit of {} is {}", weight[-1],
                  context.chip.name, context.chip.max_kernel_width);
  }
  const int64_t groups = context.scope.integer(op, "groups").value_or(1);
  if (groups < 1 || (x[1] > 0 && x[1] % groups != 0) || weight[0] % groups != 0)
    context.error(kGroups, op, "{} groups do not divide the channels", groups);

  constexpr int64_t kRefusedChannels = 32000;
  constexpr int64_t kProvenChannels = 16384;
  if (op.op == "conv" && weight[1] > kProvenChannels) {
    const bool has_run = context.chip.generation == 3 && x[-1] >= 256;
    context.report(error_if(weight[1] >= kRefusedChannels && !has_run), kDeepConv, op,
                   "`conv` sums {} channels, and {} were refused at some widths", weight[1],
                   kRefusedChannels);
  }
}

void check_padding(const Context& context, const mil::Operation& op) {
  // Each of the last axes has a pair of amounts. The channels are the third axis from the end.
  const auto amounts = context.scope.integers(op, "pad").value_or(std::vector<int64_t>());
  if (amounts.size() >= 6 && (amounts.end()[-6] != 0 || amounts.end()[-5] != 0))
    context.error(kChannelPad, op, "`pad` adds channels");
}

struct ChainLimit {
  std::string_view ops;
  bool (*counts)(const mil::Operation&);
  int works;
  int fails;
};

void check_chain(const Context& context, const ChainLimit& limit) {
  std::unordered_map<const mil::Operation*, int> lengths;
  const mil::Operation* last = nullptr;
  int longest = 0;
  for (const mil::Operation& op : context.function.operations) {
    int length = 0;
    mil::for_each_operand(op, [&](const mil::Operand& operand) {
      const auto found = lengths.find(context.scope.producer_of(operand));
      if (found != lengths.end()) length = std::max(length, found->second);
    });
    length += limit.counts(op) ? 1 : 0;
    if (length > 0) lengths[&op] = length;
    if (length > longest) last = &op;
    longest = std::max(longest, length);
  }
  if (longest > limit.works) {
    context.report(error_if(longest >= limit.fails), kLongProgram, *last,
                   "a chain of {} {} ends here: {} compile, and {} crash the compiler", longest,
                   limit.ops, limit.works, limit.fails);
  }
}

bool is_conv(const mil::Operation& op) { return op.op == "conv"; }
bool is_elementwise(const mil::Operation& op) {
  const mil::Family family = mil::family_of(op.op);
  return family != mil::Family::kOther && family != mil::Family::kReduction;
}

}  // namespace

void check_sizes(const Context& context) {
  constexpr int kSlowBranches = 1024;
  for (const mil::Variable* variable : context.run_time_values()) {
    check_tensor(context, *variable);
    if (const int uses = context.flow.uses(variable->name); uses >= kSlowBranches) {
      context.warn(kLongProgram, *variable, "{} has {} branches, and {} took 131 s to compile",
                   quote(variable->name), uses, kSlowBranches);
    }
  }
  for (const mil::Operation& op : context.function.operations) {
    if (op.op == "conv" || op.op == "conv_transpose") check_conv(context, op);
    if (op.op == "pad") check_padding(context, op);
    if ((op.op == "matmul" || op.op == "linear") &&
        std::max(context.shape(op, "x").rank(), context.shape(op, "y").rank()) == kMaxRank)
      context.error(kRank, op, "`{}` has rank {}", op.op, kMaxRank);
  }
  check_chain(context, {"convolutions", is_conv, 256, 512});
  check_chain(context, {"elementwise ops", is_elementwise, 2208, 2304});
}

}  // namespace propane::target::rules
