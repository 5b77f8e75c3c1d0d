#include "runtime/decoder.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "compiler/caching.h"
#include "compiler/compile.h"
#include "runtime/cached_passes.h"
#include "runtime/decoder_check.h"
#include "runtime/memory_need.h"

namespace propane::runtime {
namespace {

constexpr std::string_view kOutOfRange =
    "the model's activations are too large for the engine's fp16";

bool uses(Sides sides, Side side) { return sides.prefill == side || sides.decode == side; }

// The slots are the width of the engine's scores, which it wants in whole multiples of 64.
int64_t slots_of(const DecoderOptions& options) {
  return uses(options.sides, Side::kEngine) ? round_up(options.capacity, 64) : options.capacity;
}

compiler::Options options_for(Side side, const graph::Model& model, const DecoderOptions& asked) {
  compiler::Options options = asked.compiler;
  options.plan = side == Side::kEngine ? compiler::Plan::kFused : compiler::Plan::kHost;
  options.block_plans.clear();
  options.recompute = false;
  options.cache_capacity = slots_of(asked);
  // Weights that are read in place have no narrow copy.
  if (model.frozen().empty()) options.precision = DType::kF32;
  options.baking.on = side == Side::kEngine;
  options.baking.most_programs /= std::ssize(kEnginePrefillLengths) + 1;
  return options;
}

DType cache_dtype(const graph::Model& model, const DecoderOptions& options) {
  const bool exact = !uses(options.sides, Side::kEngine) &&
                     options_for(Side::kHost, model, options).precision == DType::kF32;
  return exact ? DType::kF32 : DType::kF16;
}

// Throws Error if the chip cannot take the model or the cache.
uint64_t bytes_for_passes(Side side, const graph::Model& model, const DecoderOptions& options) {
  if (side == Side::kEngine && slots_of(options) > options.compiler.chip->max_extent) {
    throw Error(
        "a context of {} tokens is more than the {} that {} takes; use a smaller --context, "
        "or --device cpu",
        options.capacity, options.compiler.chip->max_extent, options.compiler.chip->name);
  }
  const compiler::Schedule schedule =
      compiler::compile(model, options_for_pass(options_for(side, model, options), kDecodeLength));
  const uint64_t shared = sizeof(float) * total_elements(model.parameters());
  const uint64_t own = memory_need_bytes(model, schedule) - shared;
  // Each pass on the engine has the weights again, but for the host's share.
  int64_t passes = 1;
  if (side == Side::kEngine) {
    const auto [shorter, longer] = kEnginePrefillLengths;
    const int64_t for_prefill = options.capacity > 2 * shorter ? 2 : 1;
    passes =
        (options.sides.prefill == side ? for_prefill : 0) + (options.sides.decode == side ? 1 : 0);
  }
  return own + (passes - 1) * (own - schedule.frozen_bytes);
}

// The options that will hold: with verdicts, the host takes a model that the chip cannot.
DecoderOptions fit(const graph::Model& model, DecoderOptions options) {
  PROPANE_CHECK(options.capacity > 0, "a cache of {} tokens", options.capacity);
  uint64_t need = sizeof(float) * total_elements(model.parameters());
  if (uses(options.sides, Side::kEngine)) {
    PROPANE_CHECK(options.engine != nullptr && options.compiler.chip != nullptr,
                  "a side on the engine needs an engine and its chip");
    try {
      need += bytes_for_passes(Side::kEngine, model, options);
    } catch (const Error& error) {
      if (!options.verdicts) throw;
      options.notify(fmt::format("generation will run on the CPU: {}", error.what()));
      options.sides = {};
    }
  }
  if (!uses(options.sides, Side::kEngine)) options.engine = nullptr;
  if (uses(options.sides, Side::kHost)) need += bytes_for_passes(Side::kHost, model, options);
  const uint64_t cache = KvCache::size_bytes(
      compiler::cache_shapes(model.inlined(), slots_of(options)), cache_dtype(model, options));
  if (const uint64_t have = usable_memory_bytes(); need + cache > have) {
    throw Error(
        "generating needs {:.1f} GB of memory for the model and {:.1f} for a context of {} tokens, "
        "and may have {:.1f}; try {}",
        static_cast<double>(need) / 1e9, static_cast<double>(cache) / 1e9, options.capacity,
        static_cast<double>(have) / 1e9,
        need < have ? "a smaller --context" : "--quantize w8, or a smaller model");
  }
  return options;
}

}  // namespace

struct Decoder::State {
  State(const graph::Model& model, const TensorSet& weights, const DecoderOptions& asked,
        ReadFrozen read_frozen)
      : options(fit(model, asked)),
        sides(options.sides),
        sequence{model, weights, std::move(read_frozen),
                 KvCache(compiler::cache_shapes(model.inlined(), slots_of(options)),
                         cache_dtype(model, options), options.engine)} {}

  Side& side_for(bool decodes) { return decodes ? sides.decode : sides.prefill; }

  CachedPasses& passes_on(Side side) {
    std::optional<CachedPasses>& passes = side == Side::kEngine ? on_engine : on_host;
    if (passes) return *passes;
    return passes.emplace(sequence, options_for(side, sequence.model, options),
                          side == Side::kEngine ? options.engine : nullptr, options.lender);
  }

  // The cache is the host's to read too, so it can take over at any token.
  void fall_to_host(bool decodes, std::string_view reason) {
    options.notify(fmt::format("{} on the engine failed: {}; it will run on the CPU",
                               decodes ? "decoding" : "prefill", reason));
    side_for(decodes) = Side::kHost;
    if (!uses(sides, Side::kEngine)) on_engine.reset();
  }

  // Empty if the engine's pass is loaded and to be trusted, else why not.
  std::string prove(int64_t length, const VerdictCache& verdicts) {
    CachedPasses& passes = passes_on(Side::kEngine);
    const compiler::Schedule schedule = passes.compile(length);
    const std::optional<std::string> known = verdicts.find(schedule);
    if (known && !known->empty()) {
      return fmt::format("{} (remembered in {})", *known, verdicts.folder().string());
    }
    std::optional<std::string> verdict;
    try {
      CachedPass& pass = passes.load(schedule);
      if (known) return "";
      verdict = judge_pass(pass, passes_on(Side::kHost), sequence, position,
                           options.compiler.baking.quantize);
    } catch (const DeviceError& error) {
      // A failed evaluation may not fail again.
      if (passes.find(length) != nullptr) return error.what();
      verdict = error.what();
    }
    if (verdict) verdicts.store(schedule, *verdict);
    return verdict.value_or(std::string(kOutOfRange));
  }

  // The pass for decoding, or for the first of so many tokens to prefill.
  CachedPass& pass_for(bool decodes, int64_t tokens) {
    const auto length_on = [&](Side side) {
      return decodes ? kDecodeLength : passes_on(side).prefill_length(tokens);
    };
    if (side_for(decodes) == Side::kEngine && options.verdicts) {
      const int64_t length = length_on(Side::kEngine);
      if (passes_on(Side::kEngine).find(length) == nullptr) {
        if (const std::string fault = prove(length, *options.verdicts); !fault.empty()) {
          passes_on(Side::kEngine).unload(length);
          fall_to_host(decodes, fault);
        }
        if (!uses(sides, Side::kHost)) on_host.reset();  // Only the check needed its weights.
      }
    }
    return passes_on(side_for(decodes)).get(length_on(side_for(decodes)));
  }

  // Takes the first of `tokens` through one pass, and returns that.
  CachedPass& advance(bool decodes, std::span<const int32_t>& tokens) {
    for (;;) {
      CachedPass& pass = pass_for(decodes, std::ssize(tokens));
      const int64_t count = std::min<int64_t>(pass.length(), std::ssize(tokens));
      std::string fault;
      try {
        if (pass.run(tokens.first(count), position)) {
          position += count;
          tokens = tokens.subspan(count);
          return pass;
        }
        fault = kOutOfRange;
      } catch (const DeviceError& error) {
        if (!options.verdicts) throw;
        fault = error.what();
      }
      if (!options.verdicts) throw Error("{}; use --device cpu", fault);
      fall_to_host(decodes, fault);
    }
  }

  const DecoderOptions options;
  Sides sides;
  Sequence sequence;
  std::optional<CachedPasses> on_host, on_engine;
  int64_t position = 0;
};

Decoder::Decoder(const graph::Model& model, const TensorSet& weights, const DecoderOptions& options,
                 ReadFrozen read_frozen)
    : state_(std::make_unique<State>(model, weights, options, std::move(read_frozen))) {
  prepare(1);
}

Decoder::~Decoder() = default;

void Decoder::prepare(int64_t tokens) {
  State& s = *state_;
  s.pass_for(true, 1);
  for (int64_t left = std::min(tokens, capacity() - s.position) - 1; left > 0;) {
    left -= s.pass_for(false, left).length();
  }
}

std::span<const float> Decoder::feed(std::span<const int32_t> tokens) {
  State& s = *state_;
  PROPANE_CHECK(!tokens.empty() && s.position + std::ssize(tokens) <= capacity(),
                "{} tokens after {}, in a cache of {}", tokens.size(), s.position, capacity());
  std::span<const int32_t> earlier = tokens.first(tokens.size() - 1), last = tokens.last(1);
  while (!earlier.empty()) s.advance(false, earlier);
  return s.advance(true, last).logits();
}

void Decoder::rewind(int64_t position) {
  PROPANE_CHECK(position >= 0 && position <= state_->position, "rewinding from {} to {}",
                state_->position, position);
  state_->position = position;
}

void Decoder::refresh() {
  if (state_->on_host) state_->on_host->refresh();
  if (state_->on_engine) state_->on_engine->refresh();
  reset();
}

int64_t Decoder::position() const { return state_->position; }

int64_t Decoder::capacity() const { return state_->options.capacity; }

Sides Decoder::sides() const { return state_->sides; }

Traffic Decoder::traffic() const {
  return {state_->sequence.cache.written_bytes(), state_->sequence.crossing_bytes};
}

}  // namespace propane::runtime
