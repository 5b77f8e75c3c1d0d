// Continues a sequence on the host or an engine, keeping the keys and values of its tokens.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "base/notice.h"
#include "compiler/decisions.h"
#include "engine/engine.h"
#include "graph/model.h"
#include "runtime/frozen_weights.h"
#include "runtime/tensor_set.h"
#include "runtime/verdict_cache.h"

namespace propane::runtime {

class Workspace;

enum class Side { kHost, kEngine };

// Decoding takes one token and gives logits. Prefill takes all the tokens of a feed but the last.
struct Sides {
  Side prefill = Side::kHost;
  Side decode = Side::kHost;
  bool operator==(const Sides&) const = default;
};

struct DecoderOptions {
  int64_t capacity = 0;  // In tokens.
  Sides sides;
  // Passed on, but for the goal, the plan and the shape. A side on the engine needs its chip.
  compiler::Options compiler;
  engine::Engine* engine = nullptr;
  // With these, the engine must first agree with the host, which takes over a side that fails.
  std::optional<VerdictCache> verdicts;
  Sides required;  // A phase that is kEngine here is never taken over: its failure is thrown.
  Notify notify = ignore_notice;
  // Of a session on the same model. The host reads its frozen weights in place if they are laid out
  // alike, as they are on the CPU at the same precision. It must outlive the decoder.
  const Workspace* lender = nullptr;
};

class Decoder {
 public:
  // `weights` are the model's parameters(), which the host reads in place, and `read_frozen` gives
  // its frozen(). The model, the weights and the engine must outlive the decoder, and `read_frozen`
  // may be called for as long. Throws Error if the model or the cache does not fit.
  Decoder(const graph::Model& model, const TensorSet& weights, const DecoderOptions& options,
          ReadFrozen read_frozen = {});
  // On the host, in fp32.
  Decoder(const graph::Model& model, const TensorSet& weights, int64_t capacity)
      : Decoder(model, weights, DecoderOptions{.capacity = capacity}) {}
  ~Decoder();

  // Compiles now what feeding so many tokens next would. For keeping that out of a timing.
  void prepare(int64_t tokens);
  // Appends one or more tokens. Returns the logits of the next, valid until the next call. Throws
  // Error or DeviceError if the engine fails in a phase that the host may not take over.
  std::span<const float> feed(std::span<const int32_t> tokens);
  // Forgets the tokens from `position` on.
  void rewind(int64_t position);
  void reset() { rewind(0); }
  // Call after changing the weights. Forgets every token.
  void refresh();

  [[nodiscard]] int64_t position() const;
  [[nodiscard]] int64_t capacity() const;
  // As asked for, unless the host has taken over.
  [[nodiscard]] Sides sides() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace propane::runtime
