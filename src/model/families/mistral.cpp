// Mistral is Llama without biases, and may have a sliding window in every layer.
#include "model/families/llama.h"
#include "model/layer_types.h"

namespace propane::model {
namespace {

void parse(ConfigFields& json, Config& c) {
  parse_llama(json, c);
  // transformers would take a config that lists its layers' types for another family's.
  refuse_if_given(json, {"layer_types"});
  read_sliding_layers(json, c, [](int64_t /*layer*/) { return true; });
}

void print(const Config& c, JsonValue& json) {
  print_llama(c, json);
  json["sliding_window"] = c.window == 0 ? JsonValue() : JsonValue(c.window);
}

}  // namespace

Family mistral() {
  Family family = llama();
  family.model_type = "mistral";
  family.class_name = "MistralForCausalLM";
  family.defaults.kv_heads = 8;
  family.defaults.max_positions = 131072;
  family.parse = parse;
  family.print = print;
  return family;
}

}  // namespace propane::model
