#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"

namespace propane::text::jinja {
namespace {

void check_bytes(size_t bytes) {
  if (bytes > Value::kMaxBytes) throw Error("a value is larger than 256 MiB");
}

bool is_stripped(std::string_view character, const std::string* characters) {
  return characters != nullptr ? characters->find(character) != std::string::npos
                               : space_bytes(character) > 0;
}

}  // namespace

Value Value::real(std::string spelling) {
  Value value = string(std::move(spelling));
  value.kind_ = Kind::kFloat;
  return value;
}

Value Value::string(std::string text) {
  check_bytes(text.size());
  Value value(Kind::kString);
  value.bytes_ += text.size();
  value.text_ = std::make_shared<const std::string>(std::move(text));
  return value;
}

Value Value::list(Items items) {
  Value value(Kind::kList);
  for (const Value& item : items) value.hold(item);
  value.items_ = std::make_shared<const Items>(std::move(items));
  return value;
}

Value Value::generator(Items items) {
  Value value = list(std::move(items));
  value.is_generator_ = true;
  return value;
}

Value Value::dict(Fields fields) {
  Value value(Kind::kDict);
  for (const auto& field : fields) value.hold(field.second);
  value.fields_ = std::make_shared<Fields>(std::move(fields));
  return value;
}

Value Value::name_space(Fields fields) {
  Value value = dict(std::move(fields));
  value.kind_ = Kind::kNamespace;
  return value;
}

// Only a namespace can change, so keeping them out of each other rules out cycles.
void Value::hold(const Value& part) {
  if (part.is(Kind::kNamespace)) throw Error("propane cannot put a namespace inside another value");
  depth_ = std::max(depth_, part.depth_ + 1);
  if (depth_ > kMaxDepth) throw Error("a value is nested more than {} deep", kMaxDepth);
  bytes_ += sizeof(Value) + part.bytes_;
  check_bytes(bytes_);
}

void Value::refuse(const char* wanted) const {
  throw Error("got {} where {} is needed", kind_name(), wanted);
}

const char* Value::kind_name() const {
  constexpr std::array kNames = {"a missing value", "null",       "a boolean",
                                 "a whole number",  "a fraction", "a string",
                                 "a list",          "an object",  "a namespace"};
  return kNames[static_cast<size_t>(kind_)];
}

bool Value::is_true() const {
  if (is(Kind::kFloat)) return *text_ != "0.0" && *text_ != "-0.0";
  if (is(Kind::kString)) return !text_->empty();
  if (is(Kind::kList)) return is_generator_ || !items_->empty();
  if (is(Kind::kDict)) return !fields_->empty();
  return is(Kind::kNamespace) || number_ != 0;
}

int64_t Value::whole() const {
  if (!is_whole()) refuse("a whole number");
  return number_;
}

const std::string& Value::text() const {
  if (!is(Kind::kString)) refuse("a string");
  return *text_;
}

const Value::Fields& Value::fields() const {
  if (!is(Kind::kDict)) refuse("an object");
  return *fields_;
}

Value::Items Value::items() const {
  if (is(Kind::kList)) return *items_;
  Items items;
  if (is(Kind::kDict)) {
    for (const auto& field : *fields_) items.push_back(string(field.first));
  } else if (is(Kind::kString)) {
    check_bytes(text_->size() * sizeof(Value));
    for (std::string_view rest = *text_; !rest.empty(); rest.remove_prefix(character_bytes(rest))) {
      items.push_back(string(std::string(rest.substr(0, character_bytes(rest)))));
    }
  } else if (!is(Kind::kUndefined)) {
    refuse("a list");
  }
  return items;
}

Value Value::field(std::string_view key) const {
  if (!fields_) return {};
  for (const auto& [name, value] : *fields_) {
    if (name == key) return value;
  }
  return {};
}

Value Value::item(int64_t index) const {
  if (is(Kind::kString)) return list(items()).item(index);
  if (!is(Kind::kList) || is_generator_) return {};
  if (index < 0) index += std::ssize(*items_);
  return index >= 0 && index < std::ssize(*items_) ? (*items_)[index] : Value();
}

int64_t Value::length() const {
  if (is(Kind::kString)) {
    return std::count_if(text_->begin(), text_->end(), [](char c) { return (c & 0xC0) != 0x80; });
  }
  return is(Kind::kList) ? std::ssize(*items_) : std::ssize(items());
}

void Value::assign(const std::string& key, Value value) const {
  if (!is(Kind::kNamespace)) refuse("a namespace");
  Value().hold(value);
  std::erase_if(*fields_, [&](const auto& field) { return field.first == key; });
  fields_->emplace_back(key, std::move(value));
}

bool Value::equals(const Value& other) const {
  if (is_whole() && other.is_whole()) return number_ == other.number_;
  const auto is_number = [](const Value& v) { return v.is_whole() || v.is(Kind::kFloat); };
  if (is_number(*this) && is_number(other)) throw Error("propane cannot compare fractions");
  if (kind_ != other.kind_) return false;
  if (is(Kind::kString)) return *text_ == *other.text_;
  if (is(Kind::kList)) {
    return std::equal(items_->begin(), items_->end(), other.items_->begin(), other.items_->end(),
                      [](const Value& a, const Value& b) { return a.equals(b); });
  }
  if (!is(Kind::kDict)) return fields_ == other.fields_;
  return fields_->size() == other.fields_->size() &&
         std::all_of(fields_->begin(), fields_->end(),
                     [&](const auto& f) { return f.second.equals(other.field(f.first)); });
}

std::string Value::print() const {
  if (is(Kind::kUndefined)) return "";
  if (is(Kind::kNone)) return "None";
  if (is(Kind::kBool)) return number_ != 0 ? "True" : "False";
  if (is(Kind::kInteger)) return std::to_string(number_);
  // Python would print its own notation, which nobody means to train on.
  if (!text_) refuse("a string");
  return *text_;
}

std::string Value::json(int64_t indent, int64_t level) const {
  if (is(Kind::kNone)) return "null";
  if (is(Kind::kBool)) return to_json(number_ != 0);
  if (is(Kind::kInteger) || is(Kind::kFloat)) return print();
  if (is(Kind::kString)) return to_json(*text_);
  if (!is(Kind::kList) && !is(Kind::kDict)) refuse("a value of JSON");
  const auto line = [&](int64_t depth) {
    return indent < 0 ? "" : "\n" + std::string(indent * depth, ' ');
  };
  std::string inside;
  const auto add = [&](const std::string& key, const Value& value) {
    if (!inside.empty()) inside += indent < 0 ? ", " : ",";
    inside += line(level + 1) + key + value.json(indent, level + 1);
    check_bytes(inside.size());
  };
  if (is(Kind::kList)) {
    for (const Value& item : *items_) add("", item);
  } else {
    for (const auto& [key, value] : *fields_) add(to_json(key) + ": ", value);
  }
  if (!inside.empty()) inside += line(level);
  return is(Kind::kList) ? "[" + inside + "]" : "{" + inside + "}";
}

size_t character_bytes(std::string_view text) {
  size_t bytes = 1;
  while (bytes < text.size() && (text[bytes] & 0xC0) == 0x80) ++bytes;
  return bytes;
}

size_t space_bytes(std::string_view text) {
  if (text.empty()) return 0;
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) return (first >= '\t' && first <= '\r') || (first >= 0x1C && first <= ' ');
  constexpr std::string_view kWideSpaces =
      "\xC2\x85\u00A0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200A\u2028"
      "\u2029\u202F\u205F\u3000";
  const size_t bytes = character_bytes(text);
  return kWideSpaces.find(text.substr(0, bytes)) != std::string_view::npos ? bytes : 0;
}

std::string_view strip_left(std::string_view text, const std::string* characters) {
  while (!text.empty() && is_stripped(text.substr(0, character_bytes(text)), characters)) {
    text.remove_prefix(character_bytes(text));
  }
  return text;
}

std::string_view strip_right(std::string_view text, const std::string* characters) {
  while (!text.empty()) {
    size_t last = text.size() - 1;
    while (last > 0 && (text[last] & 0xC0) == 0x80) --last;
    if (!is_stripped(text.substr(last), characters)) break;
    text = text.substr(0, last);
  }
  return text;
}

}  // namespace propane::text::jinja
