// What may follow `is`.
#include <array>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace propane::text::jinja {
namespace {

using Is = Value::Kind;

bool is_of_type(const Value& subject, std::string_view type) {
  if (type == "defined") return !subject.is(Is::kUndefined);
  if (type == "undefined") return subject.is(Is::kUndefined);
  if (type == "none") return subject.is(Is::kNone);
  if (type == "string") return subject.is(Is::kString);
  if (type == "mapping") return subject.is(Is::kDict);
  if (type == "boolean") return subject.is(Is::kBool);
  if (type == "true" || type == "false") {
    return subject.is(Is::kBool) && subject.is_true() == (type == "true");
  }
  if (type == "number") return subject.is_number();
  if (type == "integer") return subject.is(Is::kInteger) || subject.is_long_integer();
  if (type == "float") return subject.is(Is::kFloat) && !subject.is_long_integer();
  if (type == "escaped") return subject.is(Value::Form::kMarkup);
  if (type == "callable") return subject.is(Is::kObject) || subject.is(Is::kUndefined);
  if (type == "sequence" && subject.is(Value::Form::kGenerator)) return false;
  return subject.is(Is::kUndefined) || subject.is(Is::kString) || subject.is(Is::kList) ||
         subject.is(Is::kDict);
}

Value has_type(const Value& subject, const Given& given) {
  return Value::boolean(is_of_type(subject, given.name));
}

Value compares(const Value& subject, const Given& given) {
  const std::string_view name = given.name;
  return apply_operator(name == "eq" || name == "equalto"       ? "=="
                        : name == "ne"                          ? "!="
                        : name == "lt" || name == "lessthan"    ? "<"
                        : name == "gt" || name == "greaterthan" ? ">"
                        : name == "le"                          ? "<="
                        : name == "ge"                          ? ">="
                                                                : name,
                        subject, given[0]);
}

Value divides(const Value& subject, const Given& given) {
  const Value divisor = given.name == "divisibleby" ? given[0] : Value::integer(2);
  const Value remainder = apply_operator("%", subject, divisor);
  return Value::boolean(remainder.equals(Value::integer(given.name == "odd" ? 1 : 0)));
}

Value is_same(const Value& subject, const Given& given) {
  const Value& other = given[0];
  return Value::boolean(subject.identity() == other.identity() &&
                        subject.is(Is::kBool) == other.is(Is::kBool) &&
                        !subject.is(Is::kUndefined) && subject.equals(other));
}

Value has_case(const Value& subject, const Given& given) {
  return call_method("is" + std::string(given.name), Value::string(subject.print()), {});
}

constexpr auto kTests = std::to_array<Builtin>({
    {"defined undefined none string mapping boolean true false number integer float escaped "
     "callable sequence iterable",
     "", has_type},
    {"== != < <= > >= eq equalto ne lt lessthan le gt greaterthan ge in", "seq", compares},
    {"odd even", "", divides},
    {"divisibleby", "num", divides},
    {"sameas", "other", is_same},
    {"lower upper", "", has_case},
});

}  // namespace

bool call_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const Builtins kIndex{kTests};
  const Callable* test = kIndex.find(name);
  if (test == nullptr) throw Error("propane does not have the test `{:.40}`", name);
  return (*test)(subject, arguments).is_true();
}

}  // namespace propane::text::jinja
