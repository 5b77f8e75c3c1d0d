// The fields of a `config.json`, with a record of those that were looked for.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "base/json.h"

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

[[noreturn]] void refuse_unimplemented(const Json& field);

}  // namespace propane::model
