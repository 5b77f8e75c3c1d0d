// How long a chain of ops may be.
#include "target/depth.h"

#include "mil/values.h"
#include "target/rules/context.h"

namespace propane::target::rules {
namespace {

constexpr Rule kLongProgram{"R38", Grade::kConfirmed, "M1, M3 Pro", "split the program"};

// 736 layers of three elementwise ops compile, and 768 do not. How other ops fuse is inferred, so
// only chains that are as long as those which crashed are errors.
constexpr int kFatalConvolutions = 512;
constexpr int kFatalLayers = 768;
constexpr int kFatalElementwiseOps = 3 * kFatalLayers;

void check_chains(const Context& context) {
  const Depth longest = depth_of(context.function);
  if (longest.layers <= kSafeLayers) return;
  context.report(
      error_if(longest.elementwise_ops >= kFatalElementwiseOps ||
               longest.convolutions >= kFatalConvolutions),
      kLongProgram, *longest.end,
      "a chain of {} layers that cannot fuse ends here: {} compile, and {} convolutions or {} "
      "others crash the compiler",
      longest.layers, kSafeLayers, kFatalConvolutions, kFatalLayers);
}

}  // namespace

void check_depth(const Context& context) {
  constexpr int kSlowBranches = 1024;
  for (const mil::Variable* variable : context.run_time_values()) {
    if (const int uses = context.flow.uses(variable->name); uses >= kSlowBranches) {
      context.warn(kLongProgram, *variable, "{} has {} branches, and {} took 131 s to compile",
                   mil::quote(variable->name), uses, kSlowBranches);
    }
  }
  check_chains(context);
}

}  // namespace propane::target::rules
