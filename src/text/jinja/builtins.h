// Jinja's filters, tests and functions, and the methods of Python's values that its sandbox allows.
#pragma once

#include <span>

#include "text/jinja/value.h"

namespace propane::text::jinja {

// The arguments of a call, in the order of the builtin's parameters.
class Given {
 public:
  Given(std::string_view called, std::string_view parameters, const Arguments& arguments);

  [[nodiscard]] const Value& operator[](size_t index) const;  // Throws Error if it is absent.
  [[nodiscard]] Value get(size_t index, const Value& otherwise = Value::none()) const;
  [[nodiscard]] bool has(size_t index) const { return !get(index).is(Value::Kind::kNone); }
  [[nodiscard]] bool flag(size_t index) const { return get(index).is_true(); }
  [[nodiscard]] int64_t whole(size_t index, int64_t otherwise) const {
    return has(index) ? get(index).whole() : otherwise;
  }

  std::string_view name;
  const Arguments& all;

 private:
  std::vector<const Value*> values_;
};

struct Builtin {
  std::string_view names;       // Spaces separate the names, as they do the parameters.
  std::string_view parameters;  // "*" takes any arguments, to be read from Given::all.
  Value (*run)(const Value& subject, const Given& given);
};

struct Callable {
  std::string_view name;
  const Builtin* builtin;

  Value operator()(const Value& subject, const Arguments& arguments) const {
    return builtin->run(subject, Given(name, builtin->parameters, arguments));
  }
};

class Builtins {
 public:
  Builtins(std::initializer_list<std::span<const Builtin>> tables);
  [[nodiscard]] const Callable* find(std::string_view name) const;  // It may return null.

 private:
  std::vector<Callable> sorted_;
};

// These two throw Error for a name that propane does not have.
Value call_filter(std::string_view name, const Value& subject, const Arguments& arguments);
bool call_test(std::string_view name, const Value& subject, const Arguments& arguments);
std::span<const Builtin> sequence_filters();

const Callable* find_method(const Value& subject, std::string_view name);
// Throws Error if there is no such method.
Value call_method(std::string_view name, const Value& subject, const Arguments& arguments);
// Tells whether `name` is a method such as `append`, which transformers' sandbox hides.
bool changes_its_subject(const Value& subject, std::string_view name);

// Returns a global function such as `range`, or undefined.
Value find_function(std::string_view name);

Value join(const Value::Items& items, std::string_view separator);

}  // namespace propane::text::jinja
