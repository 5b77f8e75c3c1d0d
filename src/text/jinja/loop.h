// The state of a {% for %}, which its body knows as `loop`.
#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace propane::text::jinja {

class Loop {
 public:
  // An item is put to `keeps` only once it is needed, as in Jinja, since the loop's condition may
  // read a namespace that its body changes. An empty `keeps` keeps all.
  Loop(Value::Items items, std::function<bool(const Value&)> keeps, int64_t depth)
      : items_(std::move(items)), keeps_(std::move(keeps)), depth_(depth) {}

  std::optional<Value> next();
  Value attribute(std::string_view name);

 private:
  bool reaches(int64_t index);

  Value::Items items_;  // Those that were kept move to the front.
  std::function<bool(const Value&)> keeps_;
  int64_t depth_;
  int64_t tested_ = 0;
  int64_t kept_ = 0;
  int64_t index_ = -1;
  Value last_changed_;
};

}  // namespace propane::text::jinja
