#include "runtime/decoder.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "runtime/cached_passes.h"
#include "runtime/decoder_check.h"
#include "runtime/decoder_plan.h"

namespace propane::runtime {
namespace {

constexpr std::string_view kOutOfRange =
    "the model's activations are too large for the engine's fp16";

}  // namespace

struct Decoder::State {
  State(const graph::Model& model, const TensorSet& weights, const DecoderOptions& asked,
        ReadFrozen read_frozen)
      : options(asked),
        plan(plan_decoder(model, asked)),
        sides(plan.sides),
        sequence{model, weights, std::move(read_frozen),
                 KvCache(plan.cache_shapes, plan.cache_dtype,
                         uses(sides, Side::kEngine) ? options.engine : nullptr)} {
    PROPANE_CHECK(options.engine != nullptr || !uses(sides, Side::kEngine), "there is no engine");
  }

  Side& side_for(bool decodes) { return decodes ? sides.decode : sides.prefill; }

  CachedPasses& passes_on(Side side) {
    std::optional<CachedPasses>& passes = side == Side::kEngine ? on_engine : on_host;
    if (passes) return *passes;
    const bool host = side == Side::kHost;
    return passes.emplace(sequence, host ? plan.host : plan.engine, host ? nullptr : options.engine,
                          options.lender);
  }

  [[nodiscard]] bool may_fall(bool decodes) const {
    return options.verdicts &&
           (decodes ? options.required.decode : options.required.prefill) == Side::kHost;
  }

  // The cache is the host's to read too, so it can take over at any token.
  void fall_to_host(bool decodes, std::string_view reason) {
    const std::string failure =
        fmt::format("{} on the engine failed: {}", decodes ? "decoding" : "prefill", reason);
    if (!may_fall(decodes)) throw Error("{}; use --device cpu", failure);
    options.notify(failure + "; it will run on the CPU");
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
        if (!may_fall(decodes)) throw;
        fault = error.what();
      }
      fall_to_host(decodes, fault);
    }
  }

  const DecoderOptions options;
  const DecoderPlan plan;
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

}  // namespace propane::runtime
