#include "model/config_fields.h"

#include <algorithm>
#include <array>

#include "base/edit_distance.h"
#include "base/error.h"
#include "base/read_double.h"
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
      // The distance is relative to the length, so that an abbreviation finds the long name.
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

bool flag_or(const Json& field, bool fallback) {
  return field.is_null() ? fallback : field.boolean();
}

int64_t size_or(const Json& field, int64_t limit, int64_t fallback) {
  return field.is_null() ? fallback : field.integer(1, limit);
}

float fraction_or(const Json& field, double low, float fallback) {
  return field.is_null() ? fallback : static_cast<float>(field.number(low, 1));
}

double shortest(float value) { return read_double(fmt::format("{}", value).c_str(), nullptr); }

void refuse_unimplemented(const Json& field) {
  field.refuse("which propane does not implement", "use a model without it");
}

void refuse_if_set(ConfigFields& json, std::initializer_list<const char*> flags) {
  for (const char* name : flags) {
    if (flag_or(json[name], false)) refuse_unimplemented(json[name]);
  }
}

void refuse_if_given(ConfigFields& json, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (!json[name].is_null()) refuse_unimplemented(json[name]);
  }
}

void refuse_if_cleared(const Json& flag) {
  if (!flag_or(flag, true)) refuse_unimplemented(flag);
}

void refuse_unless(const Json& field, std::initializer_list<std::string_view> allowed) {
  if (!field.is_null() && std::ranges::count(allowed, field.string()) == 0)
    refuse_unimplemented(field);
}

void require_whole_heads(const Json& heads, const Config& c, const char* width_name) {
  if (c.dim % c.heads == 0) return;
  heads.refuse(fmt::format("and {} does not divide {} ({})", c.heads, width_name, c.dim),
               "choose a number of heads that does");
}

}  // namespace propane::model
