#include "runtime/surface_loss.h"

#include "kernels/column_loss.h"

namespace propane::runtime {

using engine::Access;

Task bind_surface_loss(const compiler::HostCall& call, const Workspace& workspace) {
  const auto* targets = static_cast<const int32_t*>(workspace.resolve(call.in[0]).data);
  const auto floats = [&](const compiler::View& view) {
    return static_cast<float*>(workspace.resolve(view).data);
  };
  if (graph::is<graph::CrossEntropy>(call.op)) {
    return [call, targets, &workspace, losses = floats(call.out[0]), log_sums = floats(call.out[1]),
            loss = kernels::ColumnLoss(call.in[0].rows)](const PassState& /*state*/) mutable {
      int64_t word = 0;
      for (size_t i = 1; i < call.in.size(); word += call.in[i++].rows) {
        loss.add(*Opened(workspace, call.in[i], Access::kRead), word, targets);
      }
      loss.finish(targets, losses, log_sums);
    };
  }
  return [call, targets, &workspace, log_sums = floats(call.in[1])](const PassState& state) {
    int64_t word = 0;
    for (size_t i = 0; i < call.out.size(); word += call.out[i++].rows) {
      kernels::column_loss_grad(*Opened(workspace, call.in[i + 2], Access::kRead), word, targets,
                                log_sums, state.seed * call.factor,
                                *Opened(workspace, call.out[i], Access::kWrite));
    }
  };
}

}  // namespace propane::runtime
