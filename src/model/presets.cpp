#include "model/presets.h"

#include <utility>

namespace propane::model {
namespace {

std::vector<std::pair<std::string_view, Config>> presets() {
  return {
      {"tiny",
       {.vocab_size = 256,
        .dim = 128,
        .hidden = 384,
        .layers = 4,
        .heads = 4,
        .kv_heads = 4,
        .head_dim = 32}},
      // The shapes of llama2.c's two TinyStories models.
      {"stories15m",
       {.vocab_size = 32000,
        .dim = 288,
        .hidden = 768,
        .layers = 6,
        .heads = 6,
        .kv_heads = 6,
        .head_dim = 48,
        .max_positions = 256,
        .special_tokens = {.bos = 1, .eos = {2}}}},
      {"stories110m",
       {.vocab_size = 32000,
        .dim = 768,
        .hidden = 2048,
        .layers = 12,
        .heads = 12,
        .kv_heads = 12,
        .head_dim = 64,
        .max_positions = 1024,
        .special_tokens = {.bos = 1, .eos = {2}}}},
      {"qwen3-0.6b",
       {.architecture = Architecture::kQwen3,
        .vocab_size = 151936,
        .dim = 1024,
        .hidden = 3072,
        .layers = 28,
        .heads = 16,
        .kv_heads = 8,
        .head_dim = 128,
        .max_positions = 40960,
        .norm_epsilon = 1e-6F,
        .rope_base = 1e6,
        .special_tokens = {.bos = 151643, .eos = {151645}}}},
  };
}

}  // namespace

std::vector<std::string_view> preset_names() {
  std::vector<std::string_view> names;
  for (const auto& [name, config] : presets()) names.push_back(name);
  return names;
}

std::optional<Config> find_preset(std::string_view name) {
  for (const auto& [known, config] : presets()) {
    if (known == name) return config;
  }
  return std::nullopt;
}

}  // namespace propane::model
