#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"

namespace propane::text::jinja {
namespace {

using Is = Value::Kind;
using Form = Value::Form;

[[noreturn]] void refuse_size() { throw Error("a whole number is too large for 64 bits"); }

bool contains(const Value& whole, const Value& part) {
  if (whole.is(Is::kString)) {
    Budget::spend(whole.bytes() / Budget::kBytesPerStep * (part.bytes() / 64));
    return whole.text().find(part.text()) != std::string::npos;
  }
  if (whole.is(Is::kDict) && !whole.field(part.as_key()).is(Is::kUndefined)) return true;
  if (whole.is(Is::kDict) && part.is(Is::kString)) {
    return std::ranges::count(whole.fields(), part.text(), &Value::Fields::value_type::first) > 0;
  }
  return std::ranges::any_of(whole.items(), [&](const Value& item) { return item.equals(part); });
}

Value concatenate(const Value& left, const Value& right) {
  check_size(left.bytes() + right.bytes());
  if (left.is(Is::kList) && right.is(Is::kList)) {
    Value::Items items = left.items();
    for (Value& item : right.items()) items.push_back(std::move(item));
    return Value::list(std::move(items), left.is(Form::kTuple) ? Form::kTuple : Form::kPlain);
  }
  if (!left.is(Form::kMarkup) && !right.is(Form::kMarkup)) {
    return Value::string(left.text() + right.text());
  }
  const auto escaped = [](const Value& side) {
    return side.is(Form::kMarkup) ? side.text() : escape_html(side.text());
  };
  return Value::string(escaped(left) + escaped(right), Form::kMarkup);
}

Value multiply(const Value& sequence, int64_t times) {
  if (sequence.is(Is::kString)) return Value::string(repeat(sequence.text(), times));
  const Value::Items once = sequence.items();
  check_size(once.size() * sizeof(Value), std::max<int64_t>(times, 0));
  Value::Items all;
  while (!once.empty() && times-- > 0) all.insert(all.end(), once.begin(), once.end());
  return Value::list(std::move(all), sequence.form());
}

int64_t compute_whole(std::string_view name, int64_t a, int64_t b) {
  int64_t result = 1;
  if (name == "**") {
    if (a >= -1 && a <= 1 && b > 2) b = 2 - b % 2;
    while (b-- > 0) result = compute_whole("*", result, a);
    return result;
  }
  if (name == "//" || name == "%") {
    if (b == -1) return name == "%" ? 0 : compute_whole("-", 0, a);
    const bool rounds_up = a % b != 0 && (a < 0) != (b < 0);  // Python rounds down.
    return name == "%" ? a % b + (rounds_up ? b : 0) : a / b - (rounds_up ? 1 : 0);
  }
  if (name == "+"   ? __builtin_add_overflow(a, b, &result)
      : name == "-" ? __builtin_sub_overflow(a, b, &result)
                    : __builtin_mul_overflow(a, b, &result)) {
    refuse_size();
  }
  return result;
}

double compute_real(std::string_view name, double a, double b) {
  if (name == "+") return a + b;
  if (name == "-") return a - b;
  if (name == "*") return a * b;
  if (name == "/") return a / b;
  if (name == "**") return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return name == "%" ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value compute(std::string_view name, const Value& left, const Value& right) {
  if (left.is_long_integer() || right.is_long_integer()) refuse_size();
  const double a = left.number();
  const double b = right.number();
  if (b == 0 && (name[0] == '/' || name == "%")) throw Error("it divides by zero");
  if (left.is_whole() && right.is_whole() && name != "/" && (name != "**" || b >= 0)) {
    return Value::integer(compute_whole(name, left.whole(), right.whole()));
  }
  return Value::real(compute_real(name, a, b));
}

bool is_sequence(const Value& value) { return value.is(Is::kString) || value.is(Is::kList); }

Value method_of(const Value& object, std::string_view name) {
  const Callable* method = find_method(object, name);
  if (method == nullptr) return {};
  return Value::object([=](const Arguments& given) { return (*method)(object, given); }, {},
                       object);
}

}  // namespace

Value apply_operator(std::string_view name, const Value& left, const Value& right) {
  if (name == "==" || name == "!=") return Value::boolean(left.equals(right) == (name == "=="));
  if (name == "+" && (is_sequence(left) || is_sequence(right))) return concatenate(left, right);
  if (name == "~") return Value::string(left.print() + right.print());
  if (name == "in" || name == "not in") {
    return Value::boolean(contains(right, left) == (name == "in"));
  }
  if (name[0] == '<' || name[0] == '>') {
    const bool holds = name[0] == '<' ? left.is_less(right) : right.is_less(left);
    return Value::boolean(holds || (name.size() == 2 && left.equals(right)));
  }
  if (name == "*" && is_sequence(left)) return multiply(left, right.whole());
  if (name == "*" && is_sequence(right)) return multiply(right, left.whole());
  if (name == "%" && left.is(Is::kString)) {
    return Value::string(format_with_percent(left.text(), right));
  }
  return compute(name, left, right);
}

Value truncated(const Value& number) {
  if (number.is_whole()) return Value::integer(number.whole());
  if (number.is_long_integer()) return number;
  if (!(std::abs(number.number()) < 0x1p63)) refuse_size();
  return Value::integer(static_cast<int64_t>(number.number()));
}

Value attribute_of(const Value& object, std::string_view name) {
  if (object.is(Is::kUndefined)) throw Error("it reads `{}` of a missing value", name);
  if (changes_its_subject(object, name)) return {};
  const Value method = method_of(object, name);
  return method.is(Is::kUndefined) ? object.field(name) : method;
}

Value subscript_of(const Value& object, const Value& key) {
  if (object.is(Is::kUndefined)) throw Error("it reads an item of a missing value");
  if (key.is_whole()) return object.item(key.whole());
  if (!key.is(Is::kString) && !key.is(Is::kFloat) && !key.is(Is::kNone)) return {};
  const std::string name = key.as_key();
  const Value field = object.field(name);
  return field.is(Is::kUndefined) ? method_of(object, name) : field;
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!is_sequence(object)) throw Error("it takes a slice of {}", object.kind_name());
  const int64_t size = object.length();
  const int64_t stride = step.is(Is::kNone) ? 1 : std::clamp(step.whole(), -size - 1, size + 1);
  if (stride == 0) throw Error("a slice has a step of zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = low + size;
  const auto place = [&](const Value& bound, int64_t otherwise) {
    if (bound.is(Is::kNone)) return otherwise;
    return std::clamp(bound.whole() + (bound.whole() < 0 ? size : 0), low, high);
  };
  const int64_t begin = place(start, stride > 0 ? low : high);
  const int64_t end = place(stop, stride > 0 ? high : low);
  if (object.is(Is::kString) && stride == 1) {
    return Value::string(std::string(substring(object.text(), begin, end)), object.form());
  }
  const Value::Form form = object.is(Form::kTuple) ? Form::kTuple : Form::kPlain;
  const bool is_plain_list = object.is(Is::kList) && !object.is(Form::kGenerator);
  const Value all = is_plain_list ? object : Value::list(object.items());
  Value::Items taken;
  for (int64_t i = begin; stride > 0 ? i < end : i > end; i += stride) taken.push_back(all.item(i));
  Budget::spend(taken.size() / 4);
  return object.is(Is::kList) ? Value::list(std::move(taken), form) : join(taken, "");
}

}  // namespace propane::text::jinja
