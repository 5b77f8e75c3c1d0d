#include "model/config_fields.h"

#include <algorithm>
#include <array>

#include "base/edit_distance.h"
#include "base/error.h"
#include "base/text_input.h"

namespace propane::model {
namespace {

// A field describes the architecture if a word of its name starts with one of these.
constexpr auto kArchitectureWords = std::to_array<std::string_view>(
    {"act_",     "activation",  "alibi",  "attention",    "attn",      "bias",   "block",
     "context_", "conv_",       "ctx",    "d_",           "depth",     "dim",    "emb",
     "eps_",     "expert",      "ffn",    "head_",        "heads",     "hidden", "init_range",
     "init_std", "initializer", "inner",  "intermediate", "key_value", "kv",     "layer",
     "logit",    "mlp",         "moe",    "multipl",      "mup_",      "norm_",  "pos_",
     "position", "qk",          "query_", "resid",        "rms",       "rope",   "rotary",
     "seq_",     "softcap",     "swiglu", "theta",        "tie_",      "tied_",  "vocab",
     "width",    "window"});

// A field changes nothing, whatever its other words, if its name holds one of these.
constexpr auto kHarmlessParts = std::to_array<std::string_view>(
    {"drop", "flash", "_implementation", "output_attentions", "output_hidden_states",
     "output_router_logits", "renormalize_logits", "reorder_and_upcast_attn", "tie_encoder_decoder",
     "summary_"});

constexpr size_t kLongestName = 100;
constexpr size_t kMostTypos = 2;

bool describes_architecture(const std::string& name) {
  const std::string words = "_" + name + "_";
  const auto holds = [&](std::string_view part) { return words.find(part) != std::string::npos; };
  return std::ranges::none_of(kHarmlessParts, holds) &&
         std::ranges::any_of(kArchitectureWords, [&](std::string_view word) {
           return holds(fmt::format("_{}", word));
         });
}

}  // namespace

void ConfigFields::refuse_strays(std::string_view model_type) const {
  for (const std::string& key : json_.keys()) {
    if (sought_.contains(key) || key.starts_with('_') || json_[key].is_null()) continue;
    const std::string name = ascii_lower(key.substr(0, kLongestName));
    std::string nearest;
    size_t distance = kLongestName;
    for (const std::string& known : sought_) {
      const size_t apart = edit_distance(name, known);
      if (2 * apart > known.size() || !json_[known].is_absent()) continue;
      // As a share of the length, so that an abbreviation finds the long name.
      if (apart * nearest.size() >= distance * known.size()) continue;
      nearest = known;
      distance = apart;
    }
    // The ids of other tokens, such as eot_token_id, are spelt much like those that are read.
    const bool is_typo = distance <= kMostTypos && !name.ends_with("_token_id");
    if (!is_typo && !describes_architecture(name)) continue;
    json_[key].refuse(
        fmt::format("but a {} has no such field, so it would change nothing", model_type),
        nearest.empty() ? "remove it"
                        : fmt::format("did you mean {}? Otherwise remove it", nearest));
  }
}

void refuse_unimplemented(const Json& field) {
  field.refuse("which propane does not implement",
               "use a plain Llama, Qwen2, Qwen3 or GPT-2 model");
}

}  // namespace propane::model
