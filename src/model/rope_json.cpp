#include "model/rope_json.h"

#include <set>

#include "base/error.h"

namespace propane::model {
namespace {

using graph::RopeScaling;

constexpr const char* kOriginal = "original_max_position_embeddings";

double read_factor(const Json& field) { return field.number(1e-3, 1e30); }

// transformers takes 0 in these fields as it takes null.
double positive_or(const Json& field, double fallback) {
  return field.is_null() || field.number(0, 1e9) == 0 ? fallback : field.number(1e-9, 1e9);
}

RopeScaling read_llama3(const Json& group, int64_t original) {
  const RopeScaling scaling{read_factor(group["factor"]), original,
                            group["low_freq_factor"].number(1e-9, 1e9),
                            group["high_freq_factor"].number(1e-9, 1e9)};
  if (scaling.high_turns <= scaling.low_turns) {
    group["high_freq_factor"].refuse("and must be more than low_freq_factor");
  }
  return scaling;
}

RopeScaling read_yarn(const Json& group, int64_t original, int64_t max_positions) {
  const Json given = group["factor"];
  const double factor = given.is_null() && !given.is_absent()
                            ? static_cast<double>(max_positions) / static_cast<double>(original)
                            : read_factor(given);
  RopeScaling scaling = RopeScaling::yarn(factor, original);
  scaling.high_turns = positive_or(group["beta_fast"], scaling.high_turns);
  scaling.low_turns = positive_or(group["beta_slow"], scaling.low_turns);
  const Json truncate = group["truncate"];
  if (!truncate.is_absent()) scaling.truncate = !truncate.is_null() && truncate.boolean();
  const double mscale = positive_or(group["mscale"], 0);
  const double all_dim = positive_or(group["mscale_all_dim"], 0);
  if (!group["attention_factor"].is_null()) {
    scaling.attention_factor = group["attention_factor"].number(0, 1e10);
  } else if (mscale != 0 && all_dim != 0) {
    scaling.attention_factor =
        RopeScaling::yarn_gain(factor, mscale) / RopeScaling::yarn_gain(factor, all_dim);
  }
  return scaling;
}

RopeScaling read_scaling(const Json& group, int64_t original, int64_t max_positions) {
  const Json type = group[group["rope_type"].is_null() ? "type" : "rope_type"];
  std::set<std::string_view> known = {"rope_type", "type", "rope_theta", "partial_rotary_factor",
                                      kOriginal};
  RopeScaling scaling;
  const std::string name = type.is_null() ? "default" : type.string();
  if (name == "linear") {
    known.insert("factor");
    scaling.factor = read_factor(group["factor"]);
  } else if (name == "llama3") {
    known.insert({"factor", "low_freq_factor", "high_freq_factor"});
    scaling = read_llama3(group, original);
  } else if (name == "yarn") {
    // `finetuned` comes from the paper's code, where only the dynamic form reads it.
    known.insert({"factor", "beta_fast", "beta_slow", "truncate", "attention_factor", "mscale",
                  "mscale_all_dim", "finetuned"});
    scaling = read_yarn(group, original, max_positions);
  } else if (name != "default") {
    refuse_unimplemented(type);
  }
  for (const std::string& key : group.keys()) {
    if (known.contains(key) || group[key].is_null()) continue;
    // transformers ignores such a field, but inference servers obey some, such as attn_factor.
    group[key].refuse(fmt::format("which is no field of transformers' {} RoPE", name),
                      "correct or remove it");
  }
  return scaling;
}

}  // namespace

void read_rope(ConfigFields& json, const Json& parameters, Config& config) {
  const Json group = json["rope_scaling"].keys().empty() ? parameters : json["rope_scaling"];
  const auto first_given = [](const Json& a, const Json& b) { return a.is_null() ? b : a; };
  const auto read = [&](const char* name) { return first_given(group[name], json[name]); };

  if (const Json share = read("partial_rotary_factor"); !share.is_null() && share.number() != 1) {
    refuse_unimplemented(share);
  }
  if (const Json base = read("rope_theta"); !base.is_null()) {
    config.rope_base = base.number(1, 1e15);
  }
  if (const Json base = parameters["rope_theta"];
      !base.is_null() && base.number() != config.rope_base) {
    base.refuse("but transformers drops rope_parameters if there is a rope_scaling",
                "move the fields of rope_scaling into rope_parameters");
  }
  // For this field alone, the one at the top level wins.
  const Json original = first_given(json[kOriginal], group[kOriginal]);
  config.rope_scaling = read_scaling(
      group, original.is_null() ? config.max_positions : original.integer(1, kMaxPositions),
      config.max_positions);
  if (config.rope_scaling.blend == RopeScaling::Blend::kYarn && config.rope_base == 1) {
    read("rope_theta").refuse("and YaRN needs more");
  }
}

void print_rope(const Config& config, JsonValue& json) {
  json["rope_theta"] = config.rope_base;
  const RopeScaling& scaling = config.rope_scaling;
  if (scaling == RopeScaling{}) return;
  JsonValue& group = json["rope_scaling"] = {{"rope_type", "linear"}, {"factor", scaling.factor}};
  if (scaling.original_positions == 0) return;
  group[kOriginal] = scaling.original_positions;
  if (scaling.blend == RopeScaling::Blend::kLlama3) {
    group["rope_type"] = "llama3";
    group["low_freq_factor"] = scaling.low_turns;
    group["high_freq_factor"] = scaling.high_turns;
    return;
  }
  // Not every reader has YaRN's optional fields, so they are written only where they matter.
  const RopeScaling usual = RopeScaling::yarn(scaling.factor, scaling.original_positions);
  const auto add_if_unusual = [&](const char* name, auto member) {
    if (scaling.*member != usual.*member) group[name] = scaling.*member;
  };
  group["rope_type"] = "yarn";
  add_if_unusual("beta_fast", &RopeScaling::high_turns);
  add_if_unusual("beta_slow", &RopeScaling::low_turns);
  add_if_unusual("truncate", &RopeScaling::truncate);
  add_if_unusual("attention_factor", &RopeScaling::attention_factor);
}

}  // namespace propane::model
