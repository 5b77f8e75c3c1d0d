// transformers' RoPE pairs channel i of a head with i + head_dim / 2. Meta's, which llama2.c,
// llama.cpp's Llama and maderix/ANE follow, pairs neighbours. Reordering the rows of the query and
// key projections turns one into the other.
#pragma once

#include <string_view>

#include "model/weights.h"

namespace propane::formats {

bool feeds_rope(std::string_view parameter);

// Where a channel of ours lies when neighbours are paired.
constexpr int64_t interleaved_channel(int64_t channel, int64_t head_dim) {
  const int64_t within = channel % head_dim, half = head_dim / 2;
  return channel - within + 2 * (within % half) + within / half;
}

// model::read_in_pieces, with neighbours paired if the parameter feeds RoPE.
void read_interleaved(const graph::Parameter& parameter, int64_t head_dim,
                      const model::ReadRows& read,
                      const std::function<void(std::span<float>)>& use);

}  // namespace propane::formats
