#include "compiler/pipeline.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "compiler/passes/passes.h"
#include "graph/print.h"

namespace propane::compiler {
namespace {

struct Pass {
  std::string_view name;
  void (*run)(Unit&);
};

constexpr Pass kGraphPasses[] = {
    {"add-dropout", add_dropout},
    {"gather-scored", gather_scored},
    {"attach-loss", attach_loss},
    // These come before differentiation, so that the backward pass gets the same shapes.
    {"stack-linears", stack_linears},
    {"tile-linears", tile_linears},
    {"use-caches", use_caches},
    {"differentiate", differentiate},
    {"feed-positions", feed_positions},
    {"expand-ops", expand_ops},
    {"scale-on-host", scale_on_host},
    {"recompute", recompute},
    // Each pass above may leave dead nodes behind.
    {"drop-dead-nodes", drop_dead_nodes},
    {"place-nodes", place_nodes},
    {"assign-dtypes", assign_dtypes},
    {"assign-prescales", assign_prescales},
};

constexpr Pass kSchedulePasses[] = {
    {"partition", partition},
    {"lower-regions", lower_regions},
    {"write-steps", write_steps},
    {"chunk-logits", chunk_logits},
    // This comes after chunking, since only the first chunk may assign a gradient.
    {"list-gradient-writes", list_gradient_writes},
    {"plan-memory", plan_memory},
};

// The latest form that the unit has.
std::string print(const Unit& unit) {
  if (!unit.schedule.steps.empty()) return print(unit.schedule);
  if (unit.stages.empty()) return print(unit.graph);
  std::string text;
  for (const Stage& stage : unit.stages) {
    if (const int* node = std::get_if<int>(&stage)) {
      text += print(unit.graph, unit.graph.nodes()[*node]) + "\n";
      continue;
    }
    const auto& region = std::get<EngineStage>(stage);
    text += fmt::format("region (%{}) -> (%{}):\n", fmt::join(region.inputs, " %"),
                        fmt::join(region.outputs, " %"));
    for (const int node : region.nodes) {
      text += fmt::format("  {}\n", print(unit.graph, unit.graph.nodes()[node]));
    }
  }
  for (const EngineProgram& program : unit.schedule.programs) {
    text += fmt::format("\n// {}\n{}", program.name, program.files.text);
  }
  return text;
}

// Each node must be in one stage, after the nodes whose results it reads.
void verify_stages(const Unit& unit, std::string_view maker) {
  const std::vector<graph::Node>& nodes = unit.graph.nodes();
  std::vector<bool> done;
  done.reserve(nodes.size());
  for (const auto& node : nodes) done.push_back(node.traits().category == graph::Category::kSource);
  const auto is_ready = [&](graph::ValueId id) -> bool { return done[unit.graph.producer(id)]; };
  for (const Stage& stage : unit.stages) {
    for (const int index : nodes_of(stage)) {
      PROPANE_CHECK(!done[index] && std::ranges::all_of(nodes[index].inputs, is_ready),
                    "after {}, `{}` is out of order", maker, print(unit.graph, nodes[index]));
      done[index] = true;
    }
  }
  PROPANE_CHECK(std::ranges::count(done, false) == 0, "after {}, a node is in no stage", maker);
}

void run(std::span<const Pass> passes, Unit& unit, const OnPass& on_pass) {
  for (const Pass& pass : passes) {
    pass.run(unit);
    if (!unit.schedule.steps.empty()) {
      verify(unit.schedule, pass.name);
    } else {
      unit.stages.empty() ? verify(unit.graph, pass.name) : verify_stages(unit, pass.name);
    }
    if (on_pass) on_pass(pass.name, print(unit));
  }
}

}  // namespace

std::optional<Refusal> find_refusal(const graph::Model& model, const Decisions& decisions) {
  if (!decisions.uses_engine()) return std::nullopt;
  const target::Chip& chip = *decisions.chip;
  const Remedy cpu{Setting::kDevice, "cpu"};
  if (decisions.cache_slots > chip.max_extent) {
    return Refusal(fmt::format("a context of {} tokens is more than the {} that {} takes",
                               decisions.request.cache_capacity, chip.max_extent, chip.name),
                   {{Setting::kContext, "", "a smaller"}, cpu});
  }
  const graph::Model sample = model.abridged();
  Unit unit{sample, decisions, sample.inlined()};
  run(kGraphPasses, unit, {});
  const MicroBatch batch = decisions.micro_batch;
  for (const graph::Node& node : unit.graph.nodes()) {
    if (!node.on_engine) continue;
    for (const auto* ids : {&node.inputs, &node.outputs}) {
      for (const graph::Type& type : unit.graph.types(*ids)) {
        const bool is_scores = type.kind == graph::Kind::kScores;
        const int64_t queries = is_scores ? batch.seq * type.shape[1] : batch.tokens_of(type);
        if (queries > chip.max_extent) {
          const int64_t most = chip.max_extent * batch.seq / queries / 64 * 64;
          return Refusal(fmt::format("rows of {} tokens need an axis of {}, and {} takes up to {}",
                                     batch.seq, queries, chip.name, chip.max_extent),
                         {{Setting::kSequenceLength, fmt::format("{} or less", most)}, cpu});
        }
        if (type.channels() > chip.max_extent) {
          return Refusal(fmt::format("the model has a layer {} wide, and {} takes up to {}",
                                     type.channels(), chip.name, chip.max_extent),
                         {cpu});
        }
      }
    }
  }
  return std::nullopt;
}

Schedule compile(const graph::Model& model, const Decisions& decisions, const OnPass& on_pass) {
  Unit unit{model, decisions, model.inlined()};
  if (on_pass) on_pass("inline", print(unit));
  run(kGraphPasses, unit, on_pass);
  run(kSchedulePasses, unit, on_pass);
  return std::move(unit.schedule);
}

}  // namespace propane::compiler
