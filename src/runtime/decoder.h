// Runs a model on the host a token at a time, keeping the keys and values of the tokens before.
#pragma once

#include <memory>
#include <span>

#include "graph/model.h"
#include "runtime/tensor_set.h"

namespace propane::runtime {

class Decoder {
 public:
  // Reads `weights` in place, in fp32. Takes up to `capacity` tokens between resets.
  Decoder(const graph::Model& model, const TensorSet& weights, int64_t capacity);
  ~Decoder();

  // Appends one or more tokens. Returns the logits of the next, valid until the next call.
  std::span<const float> feed(std::span<const int32_t> tokens);
  [[nodiscard]] int64_t position() const;
  void reset();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace propane::runtime
