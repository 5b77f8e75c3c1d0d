// A family of models: how its config reads, what it computes, and how files hold its tensors. Each
// is written in a file of families/.
#pragma once

#include <map>
#include <set>

#include "base/json_writer.h"
#include "model/config_fields.h"
#include "model/parts.h"

namespace propane::model {

struct Gguf {
  std::string_view architecture;
  // They follow or replace the sizes that every model has. Keys lack the architecture's name.
  JsonValue fields;
  std::map<std::string_view, std::string_view> names;  // The key is the module, less its layer.
  std::set<std::string_view> interleaved;  // RoPE pairs neighbouring channels in these modules.
  bool has_llama3_rope = false, has_window = false;
  std::string_view lacks;  // llama.cpp would leave out this part of the model, if it is set.
};

struct Family {
  std::string_view model_type, class_name;
  Config defaults;  // They are transformers'. A size of 0 follows from the other sizes.
  // `parse` starts from the defaults, and refuses every field that asks for other mathematics.
  void (*parse)(ConfigFields& json, Config& config) = nullptr;
  void (*print)(const Config& config, JsonValue& json) = nullptr;
  std::vector<std::string> dropouts = {"attention_dropout"};
  bool drops_out_by_default = false;

  std::string embedding = "model.embed_tokens", layers = "model.layers";
  Value (*after_embedding)(const Scope& s, Value x, Value ids) = nullptr;  // It may be null.
  Value (*layer)(const Scope& s, LayerType type, Value x) = nullptr;
  Value (*final_norm)(const Scope& s, Value x) = nullptr;
  std::vector<std::string> projections;  // LoRA can adapt these.
  bool tables_have_outliers = false;
  bool damps_branches = false;  // A branch's last weight starts smaller in a deeper model.

  bool transposes_projections = false;  // Hugging Face's files hold them as [inputs, outputs].
  float gain_offset = 0;                // The files hold each gain minus this.
  std::string_view tokenizer_class;     // transformers takes this class if the files name none.
  bool forces_tokenizer_class = false;  // It takes the class whatever the files name.
  Gguf (*gguf)(const Config& config) = nullptr;
};

const std::map<Architecture, Family>& families();
inline const Family& family_of(const Config& config) { return families().at(config.architecture); }

}  // namespace propane::model
