#include "runtime/executor.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "compiler/ane/scaling.h"
#include "runtime/surface_loss.h"
#include "runtime/weight_file.h"

namespace propane::runtime {

using compiler::View;
using engine::Access;

namespace {

void write_mask(const compiler::Schedule& schedule, const Workspace& workspace,
                const compiler::Mask& mask) {
  const Opened opened(workspace, schedule.view_of(mask.surface), Access::kWrite);
  const kernels::Matrix& m = *opened;
  for (int64_t r = 0; r < m.rows; ++r) {
    auto* row = static_cast<uint16_t*>(m.at(r));
    std::fill(row + r / mask.group + 1, row + m.cols, to_f16(compiler::kMasked));
  }
}

// A surface with slack would hide a wrong binding, so the shapes themselves are compared.
std::vector<engine::Surface*> bind_ports(const compiler::Schedule& schedule,
                                         const Workspace& workspace, const std::vector<int>& ids,
                                         const std::vector<engine::Port>& ports) {
  const auto matches = [&](int id, const engine::Port& port) {
    return schedule.surfaces[id].shape == port.type.shape;
  };
  if (!std::ranges::equal(ids, ports, matches)) {
    throw DeviceError("the engine reports inputs or outputs that the program does not declare");
  }
  std::vector<engine::Surface*> surfaces;
  surfaces.reserve(ids.size());
  for (const int id : ids) surfaces.push_back(&workspace.surface(id));
  return surfaces;
}

}  // namespace

Executor::Executor(const compiler::Schedule& schedule, const Workspace& workspace,
                   engine::Engine* engine, KvCache* cache, Timeline* timeline,
                   const FrozenSource& frozen)
    : workspace_(workspace), timeline_(timeline) {
  for (const compiler::Program& program : schedule.programs) {
    programs_.push_back(
        engine->compile(program.files.text, make_weight_file(program.files, frozen)));
  }
  for (const compiler::Mask& mask : schedule.masks) write_mask(schedule, workspace, mask);

  HostOps host_ops(schedule.pass.seq, cache);
  std::vector<EngineQueue::Call> calls;
  std::map<const engine::Surface*, size_t> free_after;  // So many calls.
  const auto resolve = [&](const std::vector<View>& views) {
    Matrices matrices;
    for (const View& view : views) matrices.push_back(workspace.resolve(view));
    return matrices;
  };
  const auto calls_before = [&](const View& view) {
    return view.space == compiler::Space::kSurface ? free_after[&workspace.surface(view.index)] : 0;
  };
  for (const compiler::Step& step : schedule.steps) {
    if (const auto* host = std::get_if<compiler::HostCall>(&step)) {
      if (host->in.empty() || host->in.back().space != compiler::Space::kSurface) {
        tasks_.push_back(host_ops.bind(*host, resolve(host->in), resolve(host->out)));
      } else {
        // The logits come from the latest call, so nothing is left to overlap with.
        tasks_.emplace_back([this, before = calls.size(),
                             loss = bind_surface_loss(*host, workspace)](const PassState& state) {
          queue_->wait(before);
          loss(state);
        });
      }
    } else if (const auto* copy = std::get_if<compiler::Copy>(&step)) {
      tasks_.push_back(bind(*copy, std::max(calls_before(copy->from), calls_before(copy->to))));
    } else {
      const auto& call = std::get<compiler::EngineCall>(step);
      engine::Program* program = programs_[call.program].get();
      calls.push_back({program, bind_ports(schedule, workspace, call.in, program->inputs()),
                       bind_ports(schedule, workspace, call.out, program->outputs())});
      for (const engine::Surface* surface : calls.back().in) free_after[surface] = calls.size();
      for (const engine::Surface* surface : calls.back().out) free_after[surface] = calls.size();
      tasks_.emplace_back([this](const PassState& /*state*/) { queue_->release(); });
    }
    calls_within_.push_back(calls.size());
  }
  if (!calls.empty()) queue_ = std::make_unique<EngineQueue>(std::move(calls), timeline);
}

Task Executor::bind(const compiler::Copy& copy, size_t calls_before) const {
  return [this, copy, calls_before](const PassState& state) {
    if (calls_before > 0) queue_->wait(calls_before);
    const Opened from(workspace_, copy.from, Access::kRead),
        to(workspace_, copy.to, Access::kWrite);
    if (copy.transposes) {
      kernels::transpose(*from, *to, copy.factor);
    } else {
      kernels::convert(*from, *to, copy.factor,
                       copy.adds ? kernels::Write::kAdd : state.write_for(copy.to));
    }
  };
}

void Executor::run(size_t steps, const PassState& state, EngineCalls calls,
                   const OnProgress& on_progress) {
  if (queue_) queue_->set_mode(calls);
  const auto rewind = [](EngineQueue* queue) { queue->rewind(); };
  const std::unique_ptr<EngineQueue, decltype(rewind)> running(queue_.get(), rewind);
  for (size_t i = 0; i < steps; ++i) {
    if (timeline_ != nullptr) timeline_->begin_task(i);
    tasks_[i](state);
    if (on_progress) on_progress(i + 1);
  }
  if (timeline_ != nullptr) timeline_->end_tasks();
  if (queue_) queue_->wait(calls_within_[steps]);
}

}  // namespace propane::runtime
