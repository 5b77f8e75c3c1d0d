#include "runtime/executable.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "compiler/ane/scaling.h"
#include "kernels/attention.h"
#include "kernels/rows.h"
#include "runtime/weight_file.h"

namespace propane::runtime {
namespace {

using compiler::View;
using engine::Access;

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

void run_copy(const compiler::Copy& copy, const Workspace& workspace, const RunState& state) {
  const auto map = [&](View view, Access access) {
    view.rows = state.rows_of(view);
    return workspace.map(view, access);
  };
  const Mapped from = map(copy.from, Access::kRead), to = map(copy.to, Access::kWrite);
  if (copy.transposes) return kernels::transpose(*from, *to, copy.factor);
  const kernels::Write write = copy.adds ? kernels::Write::kAdd : state.write_for(copy.to);
  if (!copy.row_factors) return kernels::convert(*from, *to, copy.factor, write);
  kernels::convert_scaled(*from, *to, copy.factor, *map(*copy.row_factors, Access::kRead), write);
}

void pad(std::span<const int32_t> ids, int64_t seq, std::span<int32_t> to, int64_t padded_seq,
         int32_t padding) {
  std::ranges::fill(to, padding);
  if (ids.empty()) return;
  PROPANE_CHECK(seq <= padded_seq && std::ssize(ids) / seq * padded_seq <= std::ssize(to),
                "{} tokens in rows of {} do not fit the micro-batch", ids.size(), seq);
  for (int64_t row = 0; row < std::ssize(ids) / seq; ++row) {
    std::ranges::copy(ids.subspan(row * seq, seq), &to[row * padded_seq]);
  }
}

}  // namespace

Executable::Executable(compiler::Schedule schedule, WeightStore& weights, engine::Engine* engine,
                       KvCache* cache)
    : schedule_(std::move(schedule)),
      workspace_(schedule_, weights, engine, cache),
      ranges_(schedule_, workspace_, weights),
      timeline_(schedule_) {
  for (const auto& [name, files] : schedule_.programs) {
    programs_.push_back(engine->compile(files.text, make_weight_file(files, weights)));
  }
  bind_steps();
}

void Executable::bind_steps() {
  RopeTables rope_tables;
  std::vector<EngineQueue::Call> calls;
  std::map<const engine::Surface*, size_t> free_after;  // Each value counts calls.
  for (const compiler::Step& step : schedule_.steps) {
    size_t& before = calls_before_.emplace_back(0);
    const auto* call = std::get_if<compiler::EngineCall>(&step.work);
    for (const View& view : schedule_.views_of(step)) {
      if (view.space != compiler::Space::kSurface) continue;
      size_t& last_call = free_after[&workspace_.surface(view.index)];
      if (call != nullptr) last_call = calls.size() + 1;  // The queue keeps the calls in order.
      if (call == nullptr) before = std::max(before, last_call);
    }
    if (call != nullptr) {
      engine::Program* program = programs_[call->program].get();
      calls.push_back({program, bind_ports(schedule_, workspace_, call->in, program->inputs()),
                       bind_ports(schedule_, workspace_, call->out, program->outputs())});
      tasks_.emplace_back([this](const RunState& /*state*/) { queue_->release(); });
    } else if (const auto* copy = std::get_if<compiler::Copy>(&step.work)) {
      tasks_.emplace_back(
          [this, copy](const RunState& state) { run_copy(*copy, workspace_, state); });
    } else {
      tasks_.push_back(bind_host_call(std::get<compiler::HostCall>(step.work), workspace_,
                                      schedule_.decisions.micro_batch.seq, rope_tables));
    }
  }
  if (!calls.empty()) queue_ = std::make_unique<EngineQueue>(std::move(calls), timeline_);
}

void Executable::stage(const Feed& feed) {
  const compiler::MicroBatch batch = schedule_.decisions.micro_batch;
  const std::span<int32_t> positions = workspace_.positions();
  const std::span<float> weights = workspace_.loss_weights();
  pad(feed.tokens, feed.seq, workspace_.token_ids(), batch.seq, feed.padding);
  if (feed.positions.empty()) {
    for (int64_t i = 0; i < batch.tokens(); ++i) {
      const int64_t row = i / batch.seq;
      const int64_t first = row < std::ssize(feed.places) ? feed.places[row].position : 0;
      positions[i] = static_cast<int32_t>(first + i % batch.seq);
    }
    pad(feed.targets, feed.seq, workspace_.target_ids(), batch.seq, graph::kNoTarget);
  } else {
    // Each token of padding is a row by itself.
    pad(feed.positions, feed.seq, positions, batch.seq, 0);
    pad(feed.targets, std::ssize(feed.targets), workspace_.target_ids(), batch.scored,
        graph::kNoTarget);
    pad(feed.scored, std::ssize(feed.scored), workspace_.scored_indices(), batch.scored, -1);
  }
  std::ranges::fill(weights, feed.loss_weight.value_or(0));
  for (size_t i = 0; i < feed.counts.size(); ++i) weights[i] *= feed.counts[i];
}

void Executable::write_masks() {
  const std::span<const int32_t> positions = workspace_.positions();
  if (schedule_.masks.empty() || std::ranges::equal(positions, masked_positions_)) return;
  masked_positions_.assign(positions.begin(), positions.end());
  for (const compiler::MaskPlan& plan : schedule_.masks) {
    const Mapped mask = workspace_.map(schedule_.view_of(plan.surface), Access::kWrite);
    const uint16_t hidden = to_f16(compiler::kMasked);
    kernels::for_each_row(*mask, [&](int64_t r) {
      auto* row = static_cast<uint16_t*>(mask->at(r));
      std::fill_n(row, mask->cols, hidden);
      kernels::for_each_key(positions.data(), r / plan.softmax.group, plan.softmax.mask.window,
                            [&](int64_t key, bool sees) { row[key] = sees ? 0 : hidden; });
    });
  }
}

bool Executable::run(const Feed& feed, const OnProgress& on_progress) {
  const Timeline::Scope timed(timeline_, Timeline::Section::kMicroBatch);
  stage(feed);
  write_masks();
  ranges_.write_scales();

  if (queue_) queue_->set_mode(feed.calls);
  const auto rewind = [](EngineQueue* queue) { queue->rewind(); };
  const std::unique_ptr<EngineQueue, decltype(rewind)> running(queue_.get(), rewind);
  state_ = {feed.adds_gradients, feed.places, std::ssize(feed.tokens),
            std::max<int64_t>(std::ssize(feed.scored), 1)};
  for (size_t i = 0; i < tasks_.size(); ++i) {
    if (schedule_.steps[i].backward && !feed.loss_weight) continue;
    timeline_.begin_task(i);
    if (calls_before_[i] > 0) queue_->wait(calls_before_[i]);
    tasks_[i](state_);
    if (on_progress) on_progress(i + 1);
  }
  timeline_.end_tasks();
  if (!queue_) return true;
  queue_->wait_for_all();
  const bool in_range = ranges_.check(false) < 1;
  if (feed.loss_weight) backward_range_ = ranges_.check(true);
  return in_range && std::ranges::all_of(result(), [](float x) { return std::isfinite(x); });
}

std::span<const float> Executable::result() const {
  if (!schedule_.result) return {};
  const kernels::Matrix m =
      workspace_.resolve(*schedule_.result).row_range(0, state_.rows_of(*schedule_.result));
  return {static_cast<const float*>(m.data), static_cast<size_t>((m.rows - 1) * m.stride + m.cols)};
}

std::span<const float> Executable::logits(int64_t token) const {
  const compiler::View& view = schedule_.result.value();
  return result().subspan(token * view.stride, view.cols);
}

}  // namespace propane::runtime
