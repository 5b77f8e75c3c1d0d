// The fields of a `config.json`, with a record of those that were looked for.
#pragma once

#include <set>

#include "base/json.h"
#include "model/config.h"

namespace propane::model {

class ConfigFields {
 public:
  explicit ConfigFields(Json json) : json_(std::move(json)) {}

  Json operator[](std::string_view name) { return json_[*sought_.emplace(name).first]; }

  // Throws Error for a field that was not looked for, and yet seems meant to shape the model: a
  // near miss of one that was, or another family's.
  void refuse_strays(std::string_view model_type) const;

 private:
  Json json_;
  std::set<std::string> sought_;
};

// Each of these gives `fallback` for a field that is null or absent.
bool flag_or(const Json& field, bool fallback);
int64_t size_or(const Json& field, int64_t limit, int64_t fallback);
float fraction_or(const Json& field, double low, float fallback);

// Widened plainly to a double, 1e-5F would be printed as 9.999999747378752e-06.
double shortest(float value);

[[noreturn]] void refuse_unimplemented(const Json& field);
void refuse_if_set(ConfigFields& json, std::initializer_list<const char*> flags);
void refuse_if_given(ConfigFields& json, std::initializer_list<const char*> names);
void refuse_if_cleared(const Json& flag);
void refuse_unless(const Json& field, std::initializer_list<std::string_view> allowed);
void require_whole_heads(const Json& heads, const Config& config, const char* width_name);

}  // namespace propane::model
