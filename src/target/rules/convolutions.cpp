// Limits on a convolution's rank, kernel and channels. Those of M3 are from 0xCopy/ANE's sweeps.
#include <algorithm>

#include "target/rules/context.h"

namespace propane::target::rules {
namespace {

constexpr Rule kKernel{"R7", Grade::kConfirmed, "M1, M3 Pro", "use a smaller kernel, such as 1x1"};
constexpr Rule kGroups{"R7", Grade::kConfirmed, "M1, M3 Pro", "choose groups that divide them"};
constexpr Rule kDeepConv{"R23", Grade::kConfirmed, "M3 Pro, M4",
                         "split the input channels into tiles, and add the results"};

int64_t height(const Shape& shape) { return shape.rank() > 3 ? shape[-2] : 1; }

void check_kernel(const Context& context, const mil::Operation& op, const Shape& weight) {
  constexpr int64_t kMaxHeight = 31;  // 30 compiles, and 32 does not.
  const int64_t rows = height(weight), columns = weight[-1];
  if (rows <= kMaxHeight && columns <= context.chip.max_kernel_width) return;
  // Past those limits, M3 has taken only kernels whose sides are multiples of 8 up to 32, and only
  // with up to 1 MiB of weights. Some of them gave garbage.
  const bool may_compile = context.chip.generation >= 3 && rows % 8 == 0 && columns % 8 == 0 &&
                           std::max(rows, columns) <= 32 && weight.elements() <= 1 << 19;
  context.report(error_if(!may_compile), kKernel, op,
                 "the kernel is {}x{}, and the limit of {} is {}x{}{}", rows, columns,
                 context.chip.name, kMaxHeight, context.chip.max_kernel_width,
                 may_compile ? ", so it may be refused or give garbage" : "");
}

// The more channels a sum has, the smaller the result must be.
bool m3_refuses(const Shape& x, const Shape& weight) {
  constexpr int64_t kLongSide = 32;  // A side of 8 compiles at every depth.
  if (weight[1] >= 65536) return std::max(height(x), x[-1]) >= kLongSide;
  if (weight[1] > 32512 && x[-1] >= kLongSide) return true;
  return weight[0] >= 768 && x[-1] < 256;
}

void check_channels(const Context& context, const mil::Operation& op, const Shape& x,
                    const Shape& weight) {
  constexpr int64_t kProvenChannels = 16384;
  constexpr int64_t kRefusedChannels = 32000;
  if (weight[1] <= kProvenChannels) return;
  const bool refused =
      weight[1] >= kRefusedChannels && (context.chip.generation != 3 || m3_refuses(x, weight));
  context.report(error_if(refused), kDeepConv, op,
                 "`conv` sums {} channels, and {} were refused at some widths", weight[1],
                 kRefusedChannels);
}

}  // namespace

void check_convolutions(const Context& context) {
  for (const mil::Operation& op : context.function.operations) {
    if (op.op != "conv" && op.op != "conv_transpose") continue;
    const Shape& x = context.shape(op, "x");
    const Shape& weight = context.shape(op, "weight");
    if (x.rank() < 3 || weight.rank() < 3) continue;
    // Rank 3 has run on M2 to M4, and rank 5 on M3.
    if (x.rank() != 4) {
      context.report(error_if(context.chip.generation == 1), kRank, op,
                     "`{}` has rank {}, which M1 refuses", op.op, x.rank());
    }
    check_kernel(context, op, weight);
    const int64_t groups = context.scope.integer(op, "groups").value_or(1);
    if (groups < 1 || (x[1] > 0 && x[1] % groups != 0) || weight[0] % groups != 0)
      context.error(kGroups, op, "{} groups do not divide the channels", groups);
    if (op.op == "conv") check_channels(context, op, x, weight);
  }
}

}  // namespace propane::target::rules
