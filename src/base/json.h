// Reads JSON, and spells single values. It leaves out nlohmann's header, which is slow to compile.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace propane {

// A value in a file that nobody has vetted. Reading it as what it is not throws an Error that names
// the file, the field and the remedy.
class Json {
 public:
  static constexpr size_t kMaxBytes = 100'000'000;
  static constexpr int kMaxDepth = 64;

  // `text` must hold one object.
  static Json parse(std::string_view text, std::string source, std::string remedy);

  // A field that is absent reads as null, and so do the fields of null.
  Json operator[](std::string_view key) const;
  [[nodiscard]] bool is_absent() const { return value_ == nullptr; }
  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_array() const;

  [[nodiscard]] bool boolean() const;
  [[nodiscard]] int64_t integer(int64_t low = 0,
                                int64_t high = std::numeric_limits<int64_t>::max()) const;
  [[nodiscard]] double number(double low = std::numeric_limits<double>::lowest(),
                              double high = std::numeric_limits<double>::max()) const;
  [[nodiscard]] const std::string& string() const;
  // Null has no items and no keys. Keys are sorted.
  [[nodiscard]] std::vector<Json> items() const;
  [[nodiscard]] std::vector<std::string> keys() const;

  // Returns the value on one line, with sorted keys.
  [[nodiscard]] std::string dump() const;
  // Throws "<file>: <field> is <value>, <complaint>; <remedy>".
  [[noreturn]] void refuse(std::string_view complaint, std::string_view remedy = {}) const;

 private:
  struct Document;
  Json(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string path)
      : document_(std::move(document)), value_(value), path_(std::move(path)) {}

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string path_;
};

// Numbers take the fewest digits that read back exactly; those that are not finite become null.
// Invalid UTF-8 becomes U+FFFD.
std::string to_json(std::string_view text);
std::string to_json(double number);
template <std::integral T>
std::string to_json(T value) {
  if constexpr (std::same_as<T, bool>) return value ? "true" : "false";
  return std::to_string(value);
}
template <class T>
std::string to_json(const std::vector<T>& values) {
  std::string text = "[";
  for (const T& value : values) text.append(text.size() > 1 ? ", " : "").append(to_json(value));
  return text + "]";
}

}  // namespace propane
