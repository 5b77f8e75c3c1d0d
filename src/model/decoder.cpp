#include "model/decoder.h"

#include "model/family.h"

namespace propane::model {

graph::Model build_decoder(const Config& config, const std::optional<Lora>& lora) {
  using enum graph::BlockRole;
  const Family& family = family_of(config);
  graph::Model model;
  const auto define = [&](graph::BlockRole role, const auto& body) {
    return model.define(role, [&](const graph::Scope& names, Value x) {
      return body(Scope{names, config, lora}, x);
    });
  };
  model.call(define(kEmbedding, [&](const Scope& s, Value ids) {
    const Value x = embed_tokens(s / family.embedding, ids, family.tables_have_outliers);
    return family.after_embedding != nullptr ? family.after_embedding(s, x, ids) : x;
  }));
  std::map<LayerType, int> blocks;
  for (int64_t i = 0; i < config.layers; ++i) {
    const LayerType type = config.layer_type(i);
    if (!blocks.contains(type)) {
      blocks[type] =
          define(kLayer, [&](const Scope& s, Value x) { return family.layer(s, type, x); });
    }
    model.call(blocks[type], family.layers + "." + std::to_string(i));
  }
  model.call(define(kHead, [&](const Scope& s, Value x) {
    const Value normed = family.final_norm(s, x);
    return classify(s / token_tables(config).back(), normed, family.tables_have_outliers);
  }));
  return model;
}

std::vector<std::string> token_tables(const Config& config) {
  std::vector<std::string> tables = {family_of(config).embedding};
  if (!config.tied) tables.emplace_back("lm_head");
  return tables;
}

}  // namespace propane::model
