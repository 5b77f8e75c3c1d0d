// What a template computes with: JSON's values, with Python's rules.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/budget.h"
#include "text/jinja/strings.h"

namespace propane::text::jinja {

struct Arguments;

// Operations throw Error where Python would raise, and wherever they could not give its result.
class Value {
 public:
  enum class Kind {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kList,
    kDict,
    kNamespace,
    kObject,  // A macro, a function, a method or `loop`.
  };
  // Python's types that differ a little from a plain string or list.
  enum class Form {
    kPlain,
    kMarkup,  // `safe` gives this. A plain string that is added to it is escaped for HTML.
    kTuple,
    kGenerator,  // Most filters give this. It is always true, and can be read only once.
  };
  using Items = std::vector<Value>;
  using Fields = std::vector<std::pair<std::string, Value>>;  // They keep the order given.
  using Call = std::function<Value(const Arguments&)>;
  using Attributes = std::function<Value(std::string_view)>;

  static constexpr int kMaxDepth = 64;

  Value() = default;
  static Value none() { return Value(Kind::kNone); }
  static Value boolean(bool value) { return Value(Kind::kBool, value ? 1 : 0); }
  static Value integer(int64_t value) { return Value(Kind::kInteger, value); }
  static Value real(double value);
  // Takes Python's spelling. A whole number beyond 64 bits can be printed, but not computed with.
  static Value real(std::string spelling);
  static Value string(std::string text, Form form = Form::kPlain);
  static Value list(Items items, Form form = Form::kPlain);
  static Value dict(Fields fields);
  static Value name_space(const Fields& fields);
  // Either function may be empty. `held` is whatever value they keep alive.
  static Value object(Call call, Attributes attributes = {}, const Value& held = none());

  [[nodiscard]] bool is(Kind kind) const { return kind_ == kind; }
  [[nodiscard]] bool is(Form form) const { return form_ == form; }
  [[nodiscard]] Form form() const { return form_; }
  [[nodiscard]] bool is_null() const { return is(Kind::kUndefined) || is(Kind::kNone); }
  [[nodiscard]] bool is_whole() const { return is(Kind::kBool) || is(Kind::kInteger); }
  [[nodiscard]] bool is_number() const { return is_whole() || is(Kind::kFloat); }
  [[nodiscard]] bool is_long_integer() const;
  [[nodiscard]] bool is_true() const;
  [[nodiscard]] const char* kind_name() const;
  // Copies of one string, list or dict share this.
  [[nodiscard]] const void* identity() const { return body_.get(); }
  // Estimates the size, with all that the value holds.
  [[nodiscard]] size_t bytes() const;

  [[nodiscard]] int64_t whole() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] const Fields& fields() const;
  // Returns up to `most` of what a loop visits: list items, dict keys or a string's characters.
  [[nodiscard]] Items items(size_t most = SIZE_MAX) const;
  [[nodiscard]] Items pairs() const;  // It gives a dict's keys and values, as tuples.
  // Returns undefined if there is no such field or item.
  [[nodiscard]] Value field(std::string_view key) const;
  [[nodiscard]] Value item(int64_t index) const;
  [[nodiscard]] int64_t length() const;
  [[nodiscard]] Value call(const Arguments& arguments) const;
  void assign(const std::string& key, Value value) const;  // Copies of a namespace share this.

  // A key of Fields is a string. Any other scalar is spelt after a byte that UTF-8 does not have.
  [[nodiscard]] std::string as_key() const;
  static Value from_key(const std::string& key);

  [[nodiscard]] bool equals(const Value& other) const;
  [[nodiscard]] bool is_less(const Value& other) const;
  [[nodiscard]] std::string print() const;  // This is Python's str.
  // Prints on one line, with no character that a terminal would obey.
  [[nodiscard]] std::string json() const;

 private:
  struct Body;

  explicit Value(Kind kind, int64_t number = 0) : kind_(kind), number_(number) {}
  Value(Kind kind, Form form, size_t own_bytes);
  void hold(const Value& part);
  [[noreturn]] void refuse(const char* wanted) const;

  Kind kind_ = Kind::kUndefined;
  Form form_ = Form::kPlain;
  int64_t number_ = 0;
  std::shared_ptr<Body> body_;
};

struct Arguments {
  Value::Items positional;
  Value::Fields named;
};

// Replaces the field `key`, or adds it at the end.
void set_field(Value::Fields& fields, const std::string& key, Value value);
// Does the same to a copy of `dict`.
Value with_field(const Value& dict, const std::string& key, Value value);

}  // namespace propane::text::jinja
