#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json_writer.h"
#include "base/read_double.h"
#include "text/jinja/notation.h"

namespace propane::text::jinja {
namespace {

constexpr char kScalarKey = '\xFF';

}  // namespace

struct Value::Body {
  ~Body() { Budget::release(own_bytes); }

  std::string text;
  Items items;
  Fields fields;
  std::unique_ptr<std::pair<Call, Attributes>> behavior;
  size_t own_bytes = 0;
  size_t bytes = 0;
  size_t consumed = 0;  // A generator has given this many items.
  int depth = 0;
  bool has_namespace = false;  // It is one, or holds one.
  bool has_object = false;
};

Value::Value(Kind kind, Form form, size_t own_bytes) : kind_(kind), form_(form) {
  check_size(own_bytes);
  Budget::allocate(sizeof(Body) + own_bytes);
  body_ = std::make_shared<Body>();
  body_->own_bytes = sizeof(Body) + own_bytes;
  body_->bytes = own_bytes;
  body_->has_namespace = kind == Kind::kNamespace;
  body_->has_object = kind == Kind::kObject;
}

Value Value::real(double value) {
  std::string spelling = fmt::format("{}", value);
  if (spelling.find_first_of(".en") == std::string::npos) spelling += ".0";
  return real(spelling == "-nan" ? "nan" : spelling);
}

Value Value::real(std::string spelling) {
  Value value = string(std::move(spelling));
  value.kind_ = Kind::kFloat;
  return value;
}

Value Value::string(std::string text, Form form) {
  Value value(Kind::kString, form, text.size());
  value.body_->text = std::move(text);
  return value;
}

Value Value::list(Items items, Form form) {
  Value value(Kind::kList, form, items.size() * sizeof(Value));
  for (const Value& item : items) value.hold(item);
  value.body_->items = std::move(items);
  return value;
}

Value Value::dict(Fields fields) {
  size_t bytes = 0;
  for (const auto& field : fields) bytes += sizeof field + field.first.size();
  Value value(Kind::kDict, Form::kPlain, bytes);
  for (const auto& field : fields) value.hold(field.second);
  value.body_->fields = std::move(fields);
  return value;
}

Value Value::name_space(const Fields& fields) {
  Value value(Kind::kNamespace, Form::kPlain, 0);
  for (const auto& [key, field] : fields) value.assign(key, field);
  return value;
}

Value Value::object(Call call, Attributes attributes, const Value& held) {
  Value value(Kind::kObject, Form::kPlain, 0);
  value.hold(held);
  value.body_->behavior =
      std::make_unique<std::pair<Call, Attributes>>(std::move(call), std::move(attributes));
  return value;
}

void Value::hold(const Value& part) {
  if (!part.body_) return;
  body_->has_namespace = body_->has_namespace || part.body_->has_namespace;
  body_->has_object = body_->has_object || part.body_->has_object;
  body_->depth = std::max(body_->depth, part.body_->depth + 1);
  if (body_->depth > kMaxDepth) throw Error("a value is nested more than {} deep", kMaxDepth);
  body_->bytes += part.body_->bytes;
  check_size(body_->bytes);
}

// Only a namespace can change. So only here could a macro or a `loop` outlive the scope that it
// refers to, and only here can a cycle form.
void Value::assign(const std::string& key, Value value) const {
  if (!is(Kind::kNamespace)) refuse("a namespace");
  if (value.body_ && value.body_->has_object) {
    throw Error("propane cannot keep a macro, a function or a loop in a namespace");
  }
  if (value.body_ && value.body_->has_namespace) {
    Budget::run_at_end([body = body_] { body->fields.clear(); });
  }
  set_field(body_->fields, key, std::move(value));
}

void Value::refuse(const char* wanted) const {
  throw Error("got {} where {} is needed", kind_name(), wanted);
}

const char* Value::kind_name() const {
  constexpr std::array kNames = {"a missing value", "null",      "a boolean", "a whole number",
                                 "a fraction",      "a string",  "a list",    "an object",
                                 "a namespace",     "a function"};
  return kNames[static_cast<size_t>(kind_)];
}

size_t Value::bytes() const { return body_ ? body_->bytes : 0; }

bool Value::is_long_integer() const {
  return is(Kind::kFloat) && body_->text.find_first_of(".en") == std::string::npos;
}

bool Value::is_true() const {
  if (is(Kind::kFloat)) return body_->text != "0.0" && body_->text != "-0.0";
  if (is(Kind::kString)) return !body_->text.empty();
  if (is(Kind::kList)) return is(Form::kGenerator) || !body_->items.empty();
  if (is(Kind::kDict)) return !body_->fields.empty();
  return body_ || number_ != 0;
}

int64_t Value::whole() const {
  if (!is_whole()) refuse("a whole number");
  return number_;
}

double Value::number() const {
  if (!is_number()) refuse("a number");
  return is_whole() ? static_cast<double>(number_) : read_double(body_->text.c_str(), nullptr);
}

const std::string& Value::text() const {
  if (!is(Kind::kString)) refuse("a string");
  Budget::spend(body_->text.size() / Budget::kBytesPerStep);
  return body_->text;
}

const Value::Fields& Value::fields() const {
  if (!is(Kind::kDict)) refuse("an object");
  return body_->fields;
}

Value::Items Value::items(size_t most) const {
  Items items;
  if (is(Kind::kList)) {
    const auto first = body_->items.begin() + body_->consumed;
    items.assign(first, first + std::min(most, body_->items.size() - body_->consumed));
    if (is(Form::kGenerator)) body_->consumed += items.size();
    Budget::spend(items.size() / 4);
  } else if (is(Kind::kDict)) {
    for (const auto& field : body_->fields) {
      if (items.size() < most) items.push_back(from_key(field.first));
    }
  } else if (is(Kind::kString)) {
    for (std::string_view rest = body_->text; !rest.empty() && items.size() < most;) {
      items.push_back(string(std::string(rest.substr(0, character_bytes(rest)))));
      rest.remove_prefix(character_bytes(rest));
    }
  } else if (!is(Kind::kUndefined)) {
    refuse("a list");
  }
  return items;
}

Value::Items Value::pairs() const {
  Items pairs;
  for (const auto& [key, value] : fields()) {
    pairs.push_back(list({from_key(key), value}, Form::kTuple));
  }
  return pairs;
}

Value Value::field(std::string_view key) const {
  if (!body_) return {};
  if (body_->behavior && body_->behavior->second) return body_->behavior->second(key);
  if (body_->fields.size() > 16) Budget::spend(body_->fields.size() / 16);
  for (const auto& [name, value] : body_->fields) {
    if (name == key) return value;
  }
  return {};
}

Value Value::item(int64_t index) const {
  if (is(Kind::kDict)) return field(integer(index).as_key());
  if ((!is(Kind::kList) && !is(Kind::kString)) || is(Form::kGenerator)) return {};
  const int64_t size = length();
  if (index < 0) index += size;
  if (index < 0 || index >= size) return {};
  if (is(Kind::kList)) return body_->items[index];
  return string(std::string(substring(body_->text, index, index + 1)));
}

int64_t Value::length() const {
  if (is(Kind::kString)) return count_characters(body_->text);
  if (is(Kind::kDict)) return std::ssize(body_->fields);
  return is(Kind::kList) ? std::ssize(body_->items) : std::ssize(items());
}

Value Value::call(const Arguments& arguments) const {
  if (!is(Kind::kObject) || !body_->behavior->first) refuse("a macro or a function");
  return body_->behavior->first(arguments);
}

std::string Value::as_key() const {
  if (is(Kind::kString)) return text();
  if (!is_number() && !is_null()) refuse("a string or a number, as a key,");
  return kScalarKey + print();
}

Value Value::from_key(const std::string& key) {
  if (!key.starts_with(kScalarKey)) return string(key);
  const std::string spelling = key.substr(1);
  if (spelling.empty()) return {};
  if (spelling == "None") return none();
  if (spelling == "True" || spelling == "False") return boolean(spelling == "True");
  const int64_t number = std::strtoll(spelling.c_str(), nullptr, 10);
  return std::to_string(number) == spelling ? integer(number) : real(spelling);
}

bool Value::equals(const Value& other) const {
  Budget::spend(1);
  if (is_whole() && other.is_whole()) return number_ == other.number_;
  if (is_long_integer() && other.is_long_integer()) return body_->text == other.body_->text;
  if (is_number() && other.is_number()) return number() == other.number();
  if (kind_ != other.kind_) return false;
  if (body_ == other.body_) return true;
  if (is(Kind::kString)) return bytes() == other.bytes() && text() == other.text();
  if (is(Kind::kList)) {
    return form_ == other.form_ &&
           std::ranges::equal(body_->items, other.body_->items, &Value::equals);
  }
  return is(Kind::kDict) && length() == other.length() &&
         std::ranges::all_of(body_->fields,
                             [&](const auto& f) { return f.second.equals(other.field(f.first)); });
}

bool Value::is_less(const Value& other) const {
  Budget::spend(1);
  if (is_whole() && other.is_whole()) return number_ < other.number_;
  if (is(Kind::kString)) return text() < other.text();
  if (!is(Kind::kList) || !other.is(Kind::kList)) return number() < other.number();
  const auto [mine, theirs] =
      std::ranges::mismatch(body_->items, other.body_->items, &Value::equals);
  return theirs != other.body_->items.end() &&
         (mine == body_->items.end() || mine->is_less(*theirs));
}

std::string Value::print() const {
  if (is(Kind::kUndefined)) return "";
  if (is(Kind::kNone)) return "None";
  if (is(Kind::kBool)) return number_ != 0 ? "True" : "False";
  if (is(Kind::kInteger)) return std::to_string(number_);
  if (is(Kind::kFloat)) return body_->text;
  return is(Kind::kString) ? text() : write_python(*this);
}

std::string Value::json() const { return escape_controls(write_json(*this, {})); }

void set_field(Value::Fields& fields, const std::string& key, Value value) {
  if (fields.size() > 16) Budget::spend(fields.size() / 16);
  const auto found = std::ranges::find(fields, key, &Value::Fields::value_type::first);
  if (found == fields.end()) {
    fields.emplace_back(key, std::move(value));
  } else {
    found->second = std::move(value);
  }
}

Value with_field(const Value& dict, const std::string& key, Value value) {
  Value::Fields fields = dict.fields();
  set_field(fields, key, std::move(value));
  return Value::dict(std::move(fields));
}

}  // namespace propane::text::jinja
