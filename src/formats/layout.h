// The ways in which a file's tensor may differ from the parameter that it holds.
#pragma once

#include "model/weights.h"

namespace propane::formats {

// transformers' RoPE pairs channel i of a head with i + head_dim / 2. Meta's, which llama2.c,
// llama.cpp's Llama and maderix/ANE follow, pairs neighbours, and so has our channel here.
constexpr int64_t interleaved_channel(int64_t channel, int64_t head_dim) {
  const int64_t within = channel % head_dim, half = head_dim / 2;
  return channel - within + 2 * (within % half) + within / half;
}

struct Layout {
  bool transposed = false;
  int64_t interleaved_head_dim = 0;  // Unless it is 0, the outputs are interleaved in each head.
};

// Hands `use` all of the tensor in order, a piece at a time.
void read_laid_out(const graph::Parameter& parameter, const Layout& layout,
                   const model::ReadRows& read, const std::function<void(std::span<float>)>& use);

}  // namespace propane::formats
