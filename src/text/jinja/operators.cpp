#include "text/jinja/operators.h"

#include <algorithm>

#include "base/error.h"

namespace propane::text::jinja {
namespace {

using ValueKind = Value::Kind;

// Within this, no sum or product overflows.
int64_t modest(const Value& value) {
  const int64_t number = value.whole();
  if (number < INT32_MIN || number > INT32_MAX) throw Error("{} is too large a number", number);
  return number;
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is(ValueKind::kString)) return whole.text().find(part.text()) != std::string::npos;
  const Value::Items items = whole.items();
  return std::any_of(items.begin(), items.end(), [&](const Value& v) { return v.equals(part); });
}

Value add(const Value& left, const Value& right) {
  if (left.is(ValueKind::kString) || right.is(ValueKind::kString)) {
    return Value::string(left.text() + right.text());
  }
  if (!left.is(ValueKind::kList) || !right.is(ValueKind::kList)) {
    return Value::integer(modest(left) + modest(right));
  }
  Value::Items items = left.items();
  for (Value& item : right.items()) items.push_back(std::move(item));
  return Value::list(std::move(items));
}

Value repeat(const std::string& text, int64_t times) {
  std::string all;
  while (times-- > 0 && !text.empty() && all.size() <= Value::kMaxBytes) all += text;
  return Value::string(std::move(all));
}

// Python would give the method itself, which is true and defined.
void refuse_method(const Value& object, std::string_view name) {
  const std::string_view methods =
      object.is(ValueKind::kDict)   ? " copy get items keys values "
      : object.is(ValueKind::kList) ? " copy count index "
      : object.is(ValueKind::kString)
          ? " capitalize center count encode endswith find format index join lower lstrip partition"
            " replace rstrip split splitlines startswith strip title translate upper "
          : "";
  if (!methods.empty() && methods.find(" " + std::string(name) + " ") != std::string_view::npos) {
    throw Error("propane cannot use the method `{}` as a value", name);
  }
}

}  // namespace

Value apply_operator(std::string_view name, const Value& left, const Value& right) {
  if (name == "+") return add(left, right);
  if (name == "==" || name == "!=") return Value::boolean(left.equals(right) == (name == "=="));
  if (name == "in") return Value::boolean(contains(right, left));
  if (name == "~") return Value::string(left.print() + right.print());
  if (name == "*" && left.is(ValueKind::kString)) return repeat(left.text(), modest(right));
  const int64_t a = modest(left);
  const int64_t b = modest(right);
  if (name == "<") return Value::boolean(a < b);
  if (name == "<=") return Value::boolean(a <= b);
  if (name == ">") return Value::boolean(a > b);
  if (name == ">=") return Value::boolean(a >= b);
  if (name == "-") return Value::integer(a - b);
  if (name == "*") return Value::integer(a * b);
  if (b == 0) throw Error("it divides by zero");
  const int64_t remainder = (a % b + b) % b;  // With the divisor's sign.
  return Value::integer(name == "%" ? remainder : (a - remainder) / b);
}

Value attribute_of(const Value& object, std::string_view name) {
  if (object.is(ValueKind::kUndefined)) throw Error("it reads `{}` of a missing value", name);
  refuse_method(object, name);
  return object.field(name);
}

Value subscript_of(const Value& object, const Value& key) {
  if (object.is(ValueKind::kUndefined)) throw Error("it reads an item of a missing value");
  if (key.is_whole()) return object.item(key.whole());
  if (!key.is(ValueKind::kString)) return {};
  Value field = object.field(key.text());
  if (field.is(ValueKind::kUndefined)) refuse_method(object, key.text());
  return field;
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is(ValueKind::kString) && !object.is(ValueKind::kList)) {
    throw Error("it takes a slice of {}", object.kind_name());
  }
  const Value::Items items = object.items();
  const int64_t size = std::ssize(items);
  const int64_t stride = step.is(ValueKind::kNone) ? 1 : modest(step);
  if (stride == 0) throw Error("a slice has a step of zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = low + size;
  const auto place = [&](const Value& bound, int64_t otherwise) {
    if (bound.is(ValueKind::kNone)) return otherwise;
    return std::clamp(bound.whole() + (bound.whole() < 0 ? size : 0), low, high);
  };
  const int64_t end = place(stop, stride > 0 ? high : low);
  Value::Items taken;
  for (int64_t i = place(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end;
       i += stride) {
    taken.push_back(items[i]);
  }
  if (object.is(ValueKind::kList)) return Value::list(std::move(taken));
  std::string text;
  for (const Value& character : taken) text += character.text();
  return Value::string(std::move(text));
}

}  // namespace propane::text::jinja
