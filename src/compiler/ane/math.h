// The model's arithmetic in the forms that survive the engine's fp16 and its fixed-point sums.
// Activations are [1, channels, 1, tokens], and matrices [1, outputs, 1, inputs].
#pragma once

#include <optional>
#include <utility>

#include "compiler/ane/mil_builder.h"
#include "compiler/decisions.h"
#include "graph/ops.h"

namespace propane::compiler {

// Gathers a program's worst magnitude. The engine turns overflow into infinity or 0 and then hides
// it (inf - inf is 0), so it must be seen where it happens.
class OverflowMonitor {
 public:
  void watch(Tensor x, float safe) { watch_magnitudes(unary("abs", x), safe); }
  void watch_magnitudes(Tensor x, float safe);
  // [1, 1, 1, 1], in units of kFullRange; empty if nothing was watched.
  [[nodiscard]] std::optional<Tensor> reading() const { return worst_; }

 private:
  std::optional<Tensor> worst_;
};

// Returns each token's divisor, with which no sum overflows against a weight of this `bound`.
Tensor token_scale(Tensor x, Tensor bound, OverflowMonitor& monitor);

// A matmul whose long contraction is cut into pieces that the engine runs at full speed.
Tensor contract(Tensor x, bool transpose_x, Tensor y, bool transpose_y);

// factor * w x, or factor * w' x. With a `bound` for w, [1, 1, 1, tokens], it cannot overflow.
Tensor project(Tensor x, Tensor w, bool transpose_w, float factor, std::optional<Tensor> bound,
               OverflowMonitor& monitor);
// factor * dy x'.
Tensor weight_gradient(Tensor dy, Tensor x, float factor, bool scales_tokens,
                       OverflowMonitor& monitor);

// The gain and its gradient are [1, 1, 1, width].
Tensor rms_norm(Tensor x, Tensor gain, float epsilon, OverflowMonitor& monitor);
std::pair<Tensor, Tensor> rms_norm_grad(Tensor x, Tensor gain, float epsilon, Tensor dy,
                                        OverflowMonitor& monitor);

// Vectors are [1, 1, 1, channels].
Tensor add_bias(Tensor x, Tensor bias);
Tensor bias_grad(Tensor dy);
Tensor center(Tensor x, OverflowMonitor& monitor);

struct Convolution {
  Tensor x;
  Tensor filter;  // It and its gradient are [1, taps, 1, channels].
  Tensor gates;   // Unless it is empty, it is the result of graph::TapGates.
  MicroBatch batch;
};
// Unless it is empty, `history` is [1, 1, taps - 1, channels].
Tensor short_conv(const Convolution& conv, Tensor history);
std::pair<Tensor, Tensor> short_conv_grad(const Convolution& conv, Tensor dy,
                                          OverflowMonitor& monitor);

Tensor gelu(Tensor x);
Tensor gelu_grad(Tensor x, Tensor dy);
Tensor swiglu(Tensor gate, Tensor up);
std::pair<Tensor, Tensor> swiglu_grad(Tensor gate, Tensor up, Tensor dy);

Tensor rope(Tensor x, const graph::Rope& op, MicroBatch batch);
// RoPE by the result of graph::RopeFactors.
Tensor rotate(Tensor x, Tensor factors, bool inverse);

// These go to and from [1, key heads * rows, seq * group, head_dim]. The query heads that share a
// key head become more rows of one matmul, so keys and values are never repeated.
Tensor fold_heads(Tensor x, int64_t key_heads, int64_t head_dim, MicroBatch batch);
Tensor unfold_heads(Tensor x, MicroBatch batch);

}  // namespace propane::compiler
