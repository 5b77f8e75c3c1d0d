#include "model/presets.h"

#include <array>

#include "model/config_json.h"

namespace propane::model {
namespace {

constexpr auto kPresets = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"tiny", R"({"model_type": "llama", "vocab_size": 256, "hidden_size": 128,
        "intermediate_size": 384, "num_hidden_layers": 4, "num_attention_heads": 4,
        "rms_norm_eps": 1e-5, "tie_word_embeddings": true})"},
    // These two have the shapes of llama2.c's TinyStories models.
    {"stories15m", R"({"model_type": "llama", "vocab_size": 32000, "hidden_size": 288,
        "intermediate_size": 768, "num_hidden_layers": 6, "num_attention_heads": 6,
        "max_position_embeddings": 256, "rms_norm_eps": 1e-5, "tie_word_embeddings": true,
        "bos_token_id": 1, "eos_token_id": 2})"},
    {"stories110m", R"({"model_type": "llama", "vocab_size": 32000, "hidden_size": 768,
        "intermediate_size": 2048, "num_hidden_layers": 12, "num_attention_heads": 12,
        "max_position_embeddings": 1024, "rms_norm_eps": 1e-5, "tie_word_embeddings": true,
        "bos_token_id": 1, "eos_token_id": 2})"},
    {"qwen3-0.6b", R"({"model_type": "qwen3", "vocab_size": 151936, "hidden_size": 1024,
        "intermediate_size": 3072, "num_hidden_layers": 28, "num_attention_heads": 16,
        "num_key_value_heads": 8, "max_position_embeddings": 40960, "rope_theta": 1e6,
        "tie_word_embeddings": true, "bos_token_id": 151643, "eos_token_id": 151645})"},
});

}  // namespace

std::vector<std::string_view> preset_names() {
  std::vector<std::string_view> names;
  names.reserve(kPresets.size());
  for (const auto& [name, text] : kPresets) names.push_back(name);
  return names;
}

std::optional<Config> find_preset(std::string_view name) {
  for (const auto& [known, text] : kPresets) {
    if (known == name) return parse_new_config(text, std::string(name));
  }
  return std::nullopt;
}

}  // namespace propane::model
