#include "text/jinja/loop.h"

#include <utility>

#include "base/error.h"

namespace propane::text::jinja {

bool Loop::reaches(int64_t index) {
  if (!keeps_) kept_ = tested_ = std::ssize(items_);
  while (kept_ <= index && tested_ < std::ssize(items_)) {
    Value item = items_[tested_++];
    if (keeps_(item)) items_[kept_++] = std::move(item);
  }
  return index < kept_;
}

std::optional<Value> Loop::next() {
  if (!reaches(++index_)) return std::nullopt;
  return items_[index_];
}

Value Loop::attribute(std::string_view name) {
  const int64_t base = name.ends_with('0') ? 0 : 1;
  if (name == "index" || name == "index0") return Value::integer(index_ + base);
  if (name == "first") return Value::boolean(index_ == 0);
  if (name == "last") return Value::boolean(!reaches(index_ + 1));
  if (name == "previtem") return index_ > 0 ? items_[index_ - 1] : Value();
  if (name == "nextitem") return reaches(index_ + 1) ? items_[index_ + 1] : Value();
  if (name == "depth" || name == "depth0") return Value::integer(depth_ + base);
  if (name == "length" || name == "revindex" || name == "revindex0") {
    reaches(INT64_MAX);
    return Value::integer(name == "length" ? kept_ : kept_ - index_ - 1 + base);
  }
  if (name == "cycle") {
    return Value::object([this](const Arguments& given) {
      if (given.positional.empty()) throw Error("`cycle` needs more arguments");
      return given.positional[index_ % given.positional.size()];
    });
  }
  if (name != "changed") return {};
  return Value::object([this](const Arguments& given) {
    const Value now = Value::list(given.positional);
    return Value::boolean(!std::exchange(last_changed_, now).equals(now));
  });
}

}  // namespace propane::text::jinja
