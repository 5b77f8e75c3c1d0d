// What a template computes with: JSON's values, with Python's rules.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace propane::text::jinja {

// Operations throw Error where Python would raise, and wherever they could not give its result.
class Value {
 public:
  enum class Kind { kUndefined, kNone, kBool, kInteger, kFloat, kString, kList, kDict, kNamespace };
  using Items = std::vector<Value>;
  using Fields = std::vector<std::pair<std::string, Value>>;  // In the order given.

  static constexpr int kMaxDepth = 64;
  static constexpr size_t kMaxBytes = size_t{1} << 28;  // Of a string, or of a whole list.

  Value() = default;
  static Value none() { return Value(Kind::kNone); }
  static Value boolean(bool value) { return Value(Kind::kBool, value ? 1 : 0); }
  static Value integer(int64_t value) { return Value(Kind::kInteger, value); }
  // Can be printed but not computed with.
  static Value real(std::string spelling);
  static Value string(std::string text);
  static Value list(Items items);
  // What Jinja's filters yield: it is true even when it is empty.
  static Value generator(Items items);
  static Value dict(Fields fields);
  static Value name_space(Fields fields);

  [[nodiscard]] bool is(Kind kind) const { return kind_ == kind; }
  [[nodiscard]] bool is_null() const { return is(Kind::kUndefined) || is(Kind::kNone); }
  [[nodiscard]] bool is_whole() const { return is(Kind::kBool) || is(Kind::kInteger); }
  [[nodiscard]] bool is_true() const;
  [[nodiscard]] const char* kind_name() const;
  [[nodiscard]] bool is_same_dict(const Value& other) const {
    return fields_ && fields_ == other.fields_;
  }
  // Roughly, with all that it holds.
  [[nodiscard]] size_t bytes() const { return bytes_; }

  [[nodiscard]] int64_t whole() const;
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] const Fields& fields() const;
  // What a loop visits: a list's items, a dict's keys, a string's characters.
  [[nodiscard]] Items items() const;
  // Undefined if there is no such field or item.
  [[nodiscard]] Value field(std::string_view key) const;
  [[nodiscard]] Value item(int64_t index) const;
  [[nodiscard]] int64_t length() const;
  void assign(const std::string& key, Value value) const;  // To a namespace, which copies share.

  [[nodiscard]] bool equals(const Value& other) const;
  [[nodiscard]] std::string print() const;
  // As Python's json.dumps with ensure_ascii off. A negative indent keeps to one line.
  [[nodiscard]] std::string json(int64_t indent = -1, int64_t level = 0) const;

 private:
  explicit Value(Kind kind, int64_t number = 0) : kind_(kind), number_(number) {}
  void hold(const Value& part);
  [[noreturn]] void refuse(const char* wanted) const;

  Kind kind_ = Kind::kUndefined;
  int64_t number_ = 0;
  int depth_ = 0;
  size_t bytes_ = 1;
  bool is_generator_ = false;
  std::shared_ptr<const std::string> text_;
  std::shared_ptr<const Items> items_;
  std::shared_ptr<Fields> fields_;
};

// The bytes of the character that starts `text`.
size_t character_bytes(std::string_view text);
// The bytes of the white space character, as Python knows them, that starts `text`; or 0.
size_t space_bytes(std::string_view text);
// Python's lstrip and rstrip: of `characters`, or of white space if that is null.
std::string_view strip_left(std::string_view text, const std::string* characters = nullptr);
std::string_view strip_right(std::string_view text, const std::string* characters = nullptr);

}  // namespace propane::text::jinja
