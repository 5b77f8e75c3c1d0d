#include "runtime/self_check.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "compiler/pipeline.h"
#include "compiler/placement.h"
#include "runtime/trial.h"

namespace propane::runtime {

using compiler::Options;
using compiler::Plan;

namespace {

// fp16 stays ten times under the first; a wrong op, binding or stride lands far above. Rounding to
// int8 alone comes to about a third of the others, through 31 layers or through the head.
constexpr double kLossTolerance = 0.02;
constexpr double kInt8LayersTolerance = 0.15;
constexpr double kInt8HeadTolerance = 0.04;

// Enough layers for one full program, and for the shorter one that may come last.
graph::Model abridge(const graph::Model& model, const Options& options) {
  if (!options.baking.on) return model.abridged();
  const int64_t each = compiler::layers_per_program(model, options);
  return model.abridged(each + (std::ssize(model.calls()) - 2) % each);
}

// Keeps the entries of the layers that `abridged` has, and moves the classifier's to its place.
void abridge_calibration(const graph::Model& abridged, std::vector<compiler::Calibrated>& all) {
  if (all.empty()) return;
  compiler::Calibrated classifier = all.back();
  classifier.offset = abridged.calls().back().weights.back().offset;
  const graph::Call& last_layer = abridged.calls().end()[-2];
  const int64_t end = std::ranges::max(last_layer.weights, {}, [](const graph::Weight& weight) {
                        return weight.frozen ? weight.offset : -1;
                      }).offset;
  all.pop_back();
  std::erase_if(all, [&](const compiler::Calibrated& known) { return known.offset > end; });
  all.push_back(classifier);
}

class Ladder {
 public:
  // The abridged model has the same programs as the whole, but for the values baked into them and
  // for which projections of the later layers are int8.
  Ladder(const graph::Model& model, const Options& options, engine::Engine& engine,
         const VerdictCache& cache)
      : model_(abridge(model, options)), options_(options), engine_(engine), cache_(cache) {
    options_.baking.layers_per_program = compiler::layers_per_program(model, options);
    abridge_calibration(model_, options_.baking.calibration);
  }

  [[nodiscard]] const std::vector<int>& refused_blocks() const {
    return options_.baking.refused_blocks;
  }

  Plan descend(size_t block, const Notify& notify) {
    if (options_.baking.on) {
      const std::optional<std::string> fault = try_rung(block, options_.plan);
      if (!fault) return Plan::kHost;
      if (fault->empty()) return options_.plan;
      const bool int8 = options_.baking.quantize != Quantize::kNone;
      notify(fmt::format(
          "the {} block failed its self-check with {} weights baked in: {}; trying "
          "them as {}inputs",
          model_.blocks()[block].name, int8 ? "int8" : "its", *fault, int8 ? "fp16 " : ""));
      options_.baking.refused_blocks.push_back(static_cast<int>(block));
    }
    for (Plan plan = options_.plan;; plan = next(plan)) {
      const std::optional<std::string> fault = try_rung(block, plan);
      if (!fault) return Plan::kHost;
      if (fault->empty()) return plan;
      const bool more = next(plan) != Plan::kHost && has_programs(block, next(plan));
      notify(fmt::format(
          "the {} block failed its self-check as `{}`: {}; {}", model_.blocks()[block].name,
          name_of(plan), *fault,
          more ? fmt::format("trying `{}`", name_of(next(plan))) : "it will run on the host"));
    }
  }

 private:
  static Plan next(Plan plan) { return static_cast<Plan>(static_cast<int>(plan) + 1); }

  [[nodiscard]] Options alone(size_t block, Plan plan) const {
    Options options = options_;
    options.block_plans.assign(model_.blocks().size(), Plan::kHost);
    options.block_plans[block] = plan;
    return options;
  }

  [[nodiscard]] bool has_programs(size_t block, Plan plan) const {
    try {
      return !compiler::compile(model_, alone(block, plan)).programs.empty();
    } catch (const Error&) {
      return true;
    }
  }

  // Nothing if the plan gives the engine no part of the block; else the verdict.
  std::optional<std::string> try_rung(size_t block, Plan plan) {
    Options options = alone(block, plan);
    compiler::Schedule schedule;
    try {
      schedule = compiler::compile(model_, options);
    } catch (const Error& error) {
      return error.what();
    }
    if (schedule.programs.empty()) return std::nullopt;
    if (auto known = cache_.find(schedule)) {
      if (known->empty()) return known;
      return fmt::format("{} (remembered in {})", *known, cache_.folder().string());
    }

    options.frozen_dtype = DType::kF32;
    options.seq = schedule.pass.seq;
    if (!trial_) {
      // The engine's session keeps the whole batch's rows: given fewer, it might tile them anew.
      Options one_pass = options;
      one_pass.rows = schedule.pass.rows;
      trial_.emplace(model_, one_pass);
    }
    std::string verdict;
    bool loaded = false;
    try {
      Session session = trial_->load(options, engine_);
      loaded = true;
      const bool int8 =
          std::ranges::any_of(schedule.programs, [](const compiler::Program& program) {
            return std::ranges::any_of(program.files.matrices, [](const compiler::BakedMatrix& w) {
              return w.mode != Quantize::kNone;
            });
          });
      const double for_int8 =
          block + 1 == model_.blocks().size() ? kInt8HeadTolerance : kInt8LayersTolerance;
      verdict = trial_->judge(session, options.scaling, int8 ? for_int8 : kLossTolerance);
    } catch (const DeviceError& error) {
      verdict = error.what();
      if (loaded) return verdict;  // A failed evaluation may not fail again.
    }
    cache_.store(schedule, verdict);
    return verdict;
  }

  graph::Model model_;
  Options options_;
  engine::Engine& engine_;
  const VerdictCache& cache_;
  std::optional<Trial> trial_;
};

}  // namespace

Options check_blocks(const graph::Model& model, const Options& options, engine::Engine& engine,
                     const VerdictCache& cache, const Notify& notify) {
  Ladder ladder(model, options, engine, cache);
  Options checked = options;
  checked.block_plans.resize(model.blocks().size());
  for (size_t block = 0; block < model.blocks().size(); ++block)
    checked.block_plans[block] = ladder.descend(block, notify);
  checked.baking.refused_blocks = ladder.refused_blocks();
  return checked;
}

}  // namespace propane::runtime
