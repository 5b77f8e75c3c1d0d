// An adapter_config.json, as peft or mlx-lm reads it.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/config.h"

namespace propane::formats {

// Any member may throw an Error that names the file and the field.
class AdapterSettings {
 public:
  // Refuses all but plain LoRA.
  explicit AdapterSettings(const std::filesystem::path& path);

  [[nodiscard]] bool is_mlx() const;
  [[nodiscard]] const char* how_to_merge() const;
  // Returns the model that the file names as its base, or an empty string.
  [[nodiscard]] std::string base() const;
  // `module` is a projection, such as "model.layers.0.mlp.up_proj".
  [[nodiscard]] int64_t rank(const std::string& module) const;
  [[nodiscard]] double scale(const std::string& module) const;
  // Returns the tokens whose rows the adapter replaces, by table.
  [[nodiscard]] std::map<std::string, std::vector<int32_t>> tokens(
      const model::Config& config) const;

 private:
  AdapterSettings(const std::string& text, const std::string& source);

  void check_peft() const;
  [[nodiscard]] Json setting_for(const std::string& module, const char* pattern,
                                 const char* field) const;

  Json json_;
  std::map<std::string, std::vector<std::string>> pattern_keys_;  // They keep the file's order.
};

}  // namespace propane::formats
