#include "compiler/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>

#include "compiler/lower.h"
#include "compiler/partition.h"
#include "compiler/storage.h"

namespace propane::compiler {

using namespace graph;

namespace {

double flops_of(const Graph& graph, const Node& node, PassShape pass) {
  const auto width = [&](ValueId id) { return static_cast<double>(graph.shape(id).cols()); };
  const auto tokens = static_cast<double>(pass.tokens());
  const double scores = 2 * tokens * static_cast<double>(pass.seq);
  if (is<Linear, LinearInputGrad, LinearWeightGrad>(node.op)) {
    return 2 * tokens * width(node.inputs[0]) * width(node.outputs[0]);
  }
  if (is<Scores>(node.op)) return scores * width(node.inputs[0]);
  if (is<MixKeys>(node.op)) return scores * width(node.outputs[0]);
  if (is<MixQueries>(node.op)) return scores * width(node.inputs[1]);
  if (is<Attention>(node.op)) return 2 * scores * width(node.inputs[0]);
  if (is<AttentionGrad>(node.op)) return 5 * scores * width(node.inputs[0]);
  return 0;
}

class Scheduler {
 public:
  Scheduler(const Model& model, const Graph& graph, const Placement& placement, PassShape pass,
            const Options& options)
      : model_(model),
        graph_(graph),
        placement_(placement),
        scaling_(options.scaling),
        int16_(options.precision == Precision::kInt16),
        gradients_(find_gradients(graph)),
        schedule_{pass},
        storage_(graph, placement, options, schedule_) {}

  Schedule run() {
    const int last_forward = graph_.producer(graph_.result);
    for (const Stage& stage : partition(graph_, placement_)) {
      const auto* region = std::get_if<Region>(&stage);
      region != nullptr ? call_engine(*region) : call_host(graph_.nodes()[std::get<int>(stage)]);
      if ((region != nullptr ? region->nodes.back() : std::get<int>(stage)) == last_forward) {
        schedule_.result = storage_.on_host(graph_.result);
        schedule_.forward_steps = schedule_.steps.size();
      }
    }
    // The cache takes its new keys and values after the result.
    if (is<CacheAppend>(graph_.nodes().back().op)) schedule_.forward_steps = schedule_.steps.size();
    return std::move(schedule_);
  }

 private:
  void call_host(const Node& node) {
    // A matmul has added to the other term where it lay.
    if (is<Add>(node.op) && summed_.contains(node.outputs[0])) return;
    schedule_.host_flops += flops_of(graph_, node, schedule_.pass);
    const bool gemm = is<Linear, LinearInputGrad, LinearWeightGrad>(node.op);
    HostCall call{.op = node.op, .int16 = gemm && int16_ && !sums_probabilities(node)};
    for (const ValueId id : node.inputs) {
      call.in.push_back(gemm ? storage_.gemm_operand(id) : storage_.on_host(id));
    }
    // Being on the host put the value in its place.
    if (is<Accumulate>(node.op)) return;
    if (is<Split>(node.op)) return split(node, call.in[0]);
    if (is<Concat>(node.op)) return join(call.in, storage_.place_on_host(node.outputs[0]));
    if (is<AddChannels, TakeChannels>(node.op)) return move_channels(node, call.in.back());
    if (is<Rope>(node.op)) storage_.take_over(node.outputs[0], node.inputs[0]);
    if (const std::optional<ValueId> sum = sum_in_place(node)) {
      summed_.insert(*sum);
      call.out = {storage_.on_host(*sum)};
      call.accumulates = true;
    } else {
      for (const ValueId id : node.outputs) call.out.push_back(storage_.place_on_host(id));
    }
    schedule_.steps.emplace_back(std::move(call));
  }

  // In the logits' gradient, thousands of small probabilities would all round down to zero. In
  // GPT-2 that puts the gradients of some gains a fifth off.
  [[nodiscard]] bool sums_probabilities(const Node& node) const {
    return is<LinearInputGrad>(node.op) &&
           is<CrossEntropyGrad>(graph_.producing_op(node.inputs[0]));
  }

  // The sum that a matmul can make by adding to its other term, as an adapter does to its base.
  std::optional<ValueId> sum_in_place(const Node& node) {
    if (!is<Linear, LinearInputGrad>(node.op)) return {};
    const ValueId product = node.outputs[0];
    if (graph_.consumers(product).size() != 1) return {};
    const Node& add = graph_.nodes()[graph_.consumers(product)[0]];
    // A frozen weight may be quantized, and that kernel only assigns.
    if (!is<Add>(add.op) || placement_.on_engine(graph_, add) ||
        (is<Linear>(node.op) && storage_.on_host(node.inputs[1]).space == Space::kFrozen)) {
      return {};
    }
    const ValueId other = add.inputs[add.inputs[0] == product ? 1 : 0];
    if (!storage_.take_over(add.outputs[0], other)) return {};
    return add.outputs[0];
  }

  void split(const Node& node, const View& whole) {
    int64_t col = 0;
    for (const ValueId id : node.outputs) {
      const int64_t width = graph_.shape(id).cols();
      storage_.alias(id, whole.part(0, std::exchange(col, col + width), whole.rows, width));
    }
  }

  void join(const std::vector<View>& parts, const View& whole) {
    int64_t col = 0;
    for (const View& part : parts) {
      const View place = whole.part(0, std::exchange(col, col + part.cols), part.rows, part.cols);
      if (part != place) schedule_.steps.emplace_back(Copy{part, place});
    }
  }

  // The channels are few, so each is a copy of its own.
  void move_channels(const Node& node, const View& from) {
    const View to = storage_.place_on_host(node.outputs[0]);
    int64_t i = 0;
    if (const auto* add = std::get_if<AddChannels>(&node.op)) {
      for (const int32_t channel : add->channels) {
        schedule_.steps.emplace_back(
            Copy{.from = from.column(i++), .to = to.column(channel), .adds = true});
      }
      return;
    }
    for (const int32_t channel : std::get<TakeChannels>(node.op).channels) {
      schedule_.steps.emplace_back(Copy{from.column(channel), to.column(i++)});
    }
  }

  void call_engine(const Region& region) {
    const Node& first = graph_.nodes()[region.nodes.front()];
    for (const int index : region.nodes) {
      schedule_.engine_flops += flops_of(graph_, graph_.nodes()[index], schedule_.pass);
    }
    const Lowered lowered =
        lower(graph_, gradients_, region,
              {schedule_.pass, scaling_, packs_inputs(placement_.plan_of(first)), placement_});
    // A gradient that the host needs too is fetched now: later the program would hold it.
    for (const ValueId id : region.inputs) {
      if (gradients_[id] && std::ranges::any_of(graph_.consumers(id), [&](int reader) {
            return !placement_.on_engine(graph_, graph_.nodes()[reader]);
          })) {
        storage_.on_host(id);
      }
    }
    EngineCall call{share(lowered.files, first.origin)};
    for (const ProgramInput& input : lowered.inputs) call.in.push_back(surface_of(input, lowered));
    if (lowered.packed) call.in = {pack(lowered, call.in)};
    for (const ValueId id : region.outputs) call.out.push_back(storage_.place_on_engine(id));
    if (lowered.reports_pressure) {
      call.out.push_back(storage_.add_surface({1, 1, 1, 1}, true));
      schedule_.pressures.push_back({call.out.back(), first.origin.backward});
    }
    schedule_.steps.emplace_back(std::move(call));
  }

  int surface_of(const ProgramInput& input, const Lowered& lowered) {
    if (input.kind == ProgramInput::Kind::kValue) return storage_.on_engine(input.value);
    if (input.kind == ProgramInput::Kind::kMask) return storage_.mask(input.shape);
    return storage_.bounds(input.shape, lowered.bounded);
  }

  int pack(const Lowered& lowered, const std::vector<int>& surfaces) {
    const View whole = schedule_.view_of(storage_.add_surface(*lowered.packed, false));
    for (size_t i = 0; i < surfaces.size(); ++i) {
      const View from = schedule_.view_of(surfaces[i]);
      const ProgramInput& input = lowered.inputs[i];
      schedule_.steps.emplace_back(
          Copy{from, whole.part(input.row, input.col, from.rows, from.cols)});
    }
    return whole.index;
  }

  int share(const ProgramFiles& files, Origin origin) {
    std::vector<Program>& programs = schedule_.programs;
    const auto known = std::ranges::find(programs, files, &Program::files);
    if (known != programs.end()) return static_cast<int>(known - programs.begin());
    const int block = model_.calls()[origin.call].block;
    std::string name = model_.blocks()[block].name + (origin.backward ? "_backward" : "_forward");
    const auto before = std::ranges::count_if(
        programs, [&](const Program& program) { return program.name.starts_with(name); });
    if (before > 0) name += fmt::format("_{}", before + 1);
    programs.push_back({name, block, files});
    return static_cast<int>(programs.size()) - 1;
  }

  const Model& model_;
  const Graph& graph_;
  const Placement& placement_;
  bool scaling_;
  bool int16_;
  std::vector<bool> gradients_;
  std::set<ValueId> summed_;
  Schedule schedule_;
  Storage storage_;
};

}  // namespace

Schedule write_schedule(const Model& model, const Graph& graph, const Placement& placement,
                        PassShape pass, const Options& options) {
  return Scheduler(model, graph, placement, pass, options).run();
}

}  // namespace propane::compiler
