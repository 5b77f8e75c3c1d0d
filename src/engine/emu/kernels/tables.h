// The engine's activation tables. Their knots are not published: these have the published form and
// reproduce the published errors.
#pragma once

#include <array>

namespace propane::engine::emu {

// A table is linear between evenly spaced fp16 knots. Each end has a linear tail, then is flat.
struct Table {
  static constexpr int kKnots = 33;

  float first;  // The end knots stand at `first` and `last`.
  float last;
  float low;  // Inputs are clamped to [low, high].
  float high;
  float low_slope;
  float high_slope;
  std::array<float, kKnots> knots;
};

struct Tables {
  Table sigmoid, gelu, silu, softplus;
  Table tanh, erf;  // These take |x|.
  // These take the part of x that its exponent does not settle.
  Table exp2, log2, rsqrt;
};

const Tables& tables();

}  // namespace propane::engine::emu
