// What the families that descend from Llama take from it.
#pragma once

#include "model/family.h"

namespace propane::model {

Family llama();

// It reads the sizes and the heads, but not the width of the feed-forward network.
void parse_shape(ConfigFields& json, Config& config);
void print_shape(const Config& config, JsonValue& json);
// It adds that width, the norms' epsilon and RoPE, and leaves the biases to the family.
void parse_llama(ConfigFields& json, Config& config);
void print_llama(const Config& config, JsonValue& json);

// With `norms_heads`, each head of the queries and keys has a norm.
Value llama_layer(const Scope& s, LayerType type, Value x, bool norms_heads);

// It has Llama's names and fields, and pairs channels in RoPE as transformers does.
Gguf rotary_gguf(std::string_view architecture, const Config& config);

}  // namespace propane::model
