#include "model/layer_types.h"

#include <array>

#include "base/error.h"

namespace propane::model {
namespace {

constexpr int64_t kDefaultWindow = 4096;  // transformers has it for every family.

std::string_view name_of(LayerType type) {
  constexpr std::array kNames = {"full_attention", "sliding_attention", "conv"};
  return kNames.at(static_cast<size_t>(type));
}

}  // namespace

void read_layer_types(ConfigFields& json, Config& c, LayerType other,
                      const std::function<bool(int64_t)>& is_other) {
  const Json listed = json["layer_types"];
  for (const Json& name : listed.items()) {
    refuse_unless(name, {name_of(LayerType::kFull), name_of(other)});
    c.layer_types.push_back(name.string() == name_of(other) ? other : LayerType::kFull);
  }
  for (int64_t i = 0; listed.is_null() && i < c.layers; ++i) {
    c.layer_types.push_back(is_other(i) ? other : LayerType::kFull);
  }
  if (c.layers_of(other) == 0) return c.layer_types.clear();
  if (std::ssize(c.layer_types) != c.layers) {
    listed.refuse(fmt::format("but num_hidden_layers is {}", c.layers), "list a type for each");
  }
}

void read_sliding_layers(ConfigFields& json, Config& c,
                         const std::function<bool(int64_t)>& slides) {
  const Json window = json["sliding_window"];
  const bool has_window = window.is_absent() || !window.is_null();
  read_layer_types(json, c, LayerType::kSliding,
                   [&](int64_t i) { return has_window && slides(i); });
  if (c.layer_types.empty()) return;
  if (!has_window) window.refuse("but layer_types has sliding layers", "give their window");
  c.window = size_or(window, kMaxPositions, kDefaultWindow);
}

std::vector<std::string_view> layer_type_names(const Config& c) {
  std::vector<std::string_view> names(c.layers);
  for (int64_t i = 0; i < c.layers; ++i) names[i] = name_of(c.layer_type(i));
  return names;
}

}  // namespace propane::model
