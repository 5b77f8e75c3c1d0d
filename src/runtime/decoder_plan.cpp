#include "runtime/decoder_plan.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/caching.h"
#include "compiler/pipeline.h"
#include "compiler/placement.h"
#include "runtime/cached_passes.h"
#include "runtime/memory_need.h"

namespace propane::runtime {
namespace {

using compiler::Options;
using compiler::Plan;
using compiler::Schedule;

Schedule compile_decoding(const graph::Model& model, const Options& options) {
  return compiler::compile(model, options_for_pass(options, kDecodeLength));
}

uint64_t live_bytes(const graph::Model& model) {
  return sizeof(float) * total_elements(model.parameters());
}

Options without_training(Options options) {
  options.block_plans.clear();
  options.recompute = false;
  return options;
}

// The most that the engine may come to hold.
int64_t engine_passes(const DecoderOptions& options) {
  const int64_t longest = engine_prefill_length(options.capacity - 1);
  const int64_t lengths = longest == engine_prefill_length(1) ? 1 : 2;
  return (options.sides.prefill == Side::kEngine ? lengths : 0) +
         (options.sides.decode == Side::kEngine ? 1 : 0);
}

// Returns the bytes that the engine's passes may need.
uint64_t plan_engine(const graph::Model& model, const DecoderOptions& asked, Options& options) {
  PROPANE_CHECK(options.chip != nullptr, "a side on the engine needs its chip");
  if (options.plan != Plan::kFused && options.plan != Plan::kHost) {
    asked.notify("generation has only the fused plan, whatever --plan is");
  }
  options.plan = Plan::kFused;
  // The slots are the width of the scores, which the engine wants in multiples of 64.
  options.cache_capacity = round_up(asked.capacity, 64);
  if (options.cache_capacity > options.chip->max_extent) {
    throw Error(
        "a context of {} tokens is more than the {} that {} takes; use a smaller --context, "
        "or --device cpu",
        asked.capacity, options.chip->max_extent, options.chip->name);
  }

  const int64_t passes = engine_passes(asked);
  compiler::Baking& baking = options.baking;
  baking.most_programs /= passes;
  // Each layer's cache is an input, beside the activations, the mask, RoPE's factors and bounds.
  const int64_t layers = std::max<int64_t>(std::ssize(model.calls()) - 2, 1);
  const int64_t most = std::min<int64_t>(
      compiler::layers_per_program(model, options_for_pass(options, kDecodeLength)),
      target::kMaxPorts - 4);
  baking.layers_per_program = ceil_div(layers, ceil_div(layers, most));
  Schedule schedule = compile_decoding(model, options);
  // An adapter's weights are inputs, of which a program takes few. Unbaked, layers share programs.
  if (baking.on && std::ssize(schedule.programs) > baking.most_programs) {
    if (baking.quantize != Quantize::kNone) {
      throw Error(
          "--quantize: this model takes {} programs for each pass, and the engine is given "
          "at most {}; merge any adapter into the model, or use --prefill-device cpu",
          schedule.programs.size(), baking.most_programs);
    }
    baking.on = false;
    schedule = compile_decoding(model, options);
  }
  // Each pass has the weights again, but for the host's share of them.
  const uint64_t each = memory_need_bytes(model, schedule) - live_bytes(model);
  return with_emulator(each + (passes - 1) * (each - schedule.frozen_bytes), schedule,
                       asked.engine);
}

}  // namespace

Options plan_engine_side(const graph::Model& model, const DecoderOptions& options) {
  Options engine = without_training(options.compiler);
  plan_engine(model, options, engine);
  return engine;
}

DecoderPlan plan_decoder(const graph::Model& model, const DecoderOptions& options) {
  PROPANE_CHECK(options.capacity > 0, "a cache of {} tokens", options.capacity);
  const Options common = without_training(options.compiler);
  DecoderPlan plan{options.sides, common, common};

  uint64_t need = live_bytes(model);
  if (uses(plan.sides, Side::kEngine)) {
    try {
      need += plan_engine(model, options, plan.engine);
    } catch (const Error& error) {
      if (!options.verdicts || uses(options.required, Side::kEngine)) throw;
      options.notify(fmt::format("generation will run on the CPU: {}", error.what()));
      plan.sides = {};
    }
  }

  const bool surfaces = uses(plan.sides, Side::kEngine);
  plan.host.plan = Plan::kHost;
  plan.host.baking.on = false;
  plan.host.cache_capacity = surfaces ? plan.engine.cache_capacity : options.capacity;
  // Weights that are read in place have no narrow copy.
  if (model.frozen().empty() && plan.host.precision == Precision::kBF16) {
    plan.host.precision = Precision::kF32;
  }
  if (uses(plan.sides, Side::kHost) || options.verdicts) {  // The check runs on the host.
    need += memory_need_bytes(model, compile_decoding(model, plan.host)) - live_bytes(model);
  }

  plan.cache_shapes = compiler::cache_shapes(model.inlined(), plan.host.cache_capacity);
  if (surfaces || plan.host.precision == Precision::kBF16) plan.cache_dtype = DType::kF16;
  const uint64_t cache = KvCache::size_bytes(plan.cache_shapes, plan.cache_dtype);
  if (const uint64_t have = usable_memory_bytes(); need + cache > have) {
    const auto gigabytes = [](uint64_t bytes) { return static_cast<double>(bytes) / 1e9; };
    std::string remedies = need < have ? "a smaller --context, " : "";
    if (plan.sides.prefill == Side::kEngine) remedies += "--device cpu, ";
    if (common.baking.quantize == Quantize::kNone) remedies += "--quantize w8, ";
    throw Error(
        "generating needs {:.1f} GB of memory for the model and {:.1f} for a context of {} tokens, "
        "and may have {:.1f}; try {}{}a smaller model",
        gigabytes(need), gigabytes(cache), options.capacity, gigabytes(have), remedies,
        remedies.empty() ? "" : "or ");
  }
  return plan;
}

}  // namespace propane::runtime
