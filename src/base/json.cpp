#include "base/json.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace propane {
namespace {

// A value of two bytes can take a hundred in memory.
constexpr int64_t kMaxValues = 5'000'000;

struct Extent {
  int depth = 0;  // The parser does not recurse, but printing a value does.
  int64_t values = 0;
};

Extent extent_of(std::string_view text) {
  Extent extent;
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted && (c == '[' || c == '{')) extent.depth = std::max(extent.depth, ++depth);
    if (!quoted && (c == '[' || c == '{' || c == ',')) ++extent.values;
    if (!quoted && (c == ']' || c == '}')) --depth;
  }
  return extent;
}

// "[json.exception.parse_error.101] parse error at line 1, column 2: ...; last read: '...'"
std::string_view cause_of(const nlohmann::json::exception& error) {
  std::string_view cause = error.what();
  cause.remove_prefix(cause.find("] ") + 2);
  return cause.substr(0, std::min<size_t>(cause.find("; last read"), 200));
}

template <class T>
std::string number_to_json(T number) {
  if (!std::isfinite(number)) return "null";
  std::string text = fmt::to_string(number);
  // Python would read an int, which transformers' checks refuse for a float.
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

}  // namespace

struct Json::Document {
  nlohmann::json root;
  std::string source;
  std::string remedy;
};

Json Json::parse(std::string_view text, std::string source, std::string remedy) {
  const auto refuse = [&](std::string_view cause) {
    return Error("{}: {}; {}", source, cause, remedy);
  };
  if (text.empty()) throw refuse("is empty");
  if (text.size() > kMaxBytes) throw refuse("holds more than 100 MB of JSON");
  if (text.find('\0') != std::string_view::npos) {
    throw Error("{}: is not UTF-8 text; save it as UTF-8, or {}", source, remedy);
  }
  const Extent extent = extent_of(text);
  if (extent.depth > kMaxDepth) throw refuse("is nested more than 64 deep");
  if (extent.values > kMaxValues) throw refuse("holds more than 5,000,000 values");
  nlohmann::json root;
  try {
    root = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    throw refuse(fmt::format("is not valid JSON ({})", cause_of(error)));
  }
  if (!root.is_object()) throw refuse("is not a JSON object");
  const auto document = std::make_shared<const Document>(
      Document{std::move(root), std::move(source), std::move(remedy)});
  return {document, &document->root, ""};
}

Json Json::operator[](std::string_view key) const {
  const nlohmann::json* field = nullptr;
  if (!is_null()) {
    if (!value_->is_object()) refuse("not an object");
    const auto found = value_->find(std::string(key));
    if (found != value_->end()) field = &*found;
  }
  return {document_, field, fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key)};
}

bool Json::is_null() const { return is_absent() || value_->is_null(); }

bool Json::is_array() const { return !is_absent() && value_->is_array(); }

bool Json::boolean() const {
  if (is_absent() || !value_->is_boolean()) refuse("and must be true or false");
  return value_->get<bool>();
}

int64_t Json::integer(int64_t low, int64_t high) const {
  if (!is_absent() && value_->is_number_integer()) {
    const auto value = value_->get<int64_t>();
    const bool wrapped = value < 0 && value_->is_number_unsigned();
    if (!wrapped && value >= low && value <= high) return value;
  }
  refuse(fmt::format("and must be a whole number from {} to {}", low, high));
}

double Json::number(double low, double high) const {
  if (is_absent() || !value_->is_number()) refuse("and must be a number");
  const auto value = value_->get<double>();
  if (value < low || value > high) refuse(fmt::format("and must be from {} to {}", low, high));
  return value;
}

const std::string& Json::string() const {
  if (is_absent() || !value_->is_string()) refuse("and must be a string");
  return value_->get_ref<const std::string&>();
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  if (is_null()) return items;
  if (!is_array()) refuse("not a list");
  for (const nlohmann::json& item : *value_) {
    items.push_back({document_, &item, fmt::format("{}[{}]", path_, items.size())});
  }
  return items;
}

std::vector<std::string> Json::keys() const {
  std::vector<std::string> keys;
  if (is_null()) return keys;
  if (!value_->is_object()) refuse("not an object");
  for (const auto& field : value_->items()) keys.push_back(field.key());
  return keys;
}

std::string Json::dump() const { return is_absent() ? "null" : value_->dump(); }

void Json::refuse(std::string_view complaint, std::string_view remedy) const {
  constexpr size_t kLongest = 100;
  std::string shown = is_absent() ? "missing" : value_->dump(-1, ' ', /*ensure_ascii=*/true);
  if (shown.size() > kLongest) shown = shown.substr(0, kLongest) + "...";
  throw Error("{}: {} is {}, {}; {}", document_->source, path_, shown, complaint,
              remedy.empty() ? document_->remedy : remedy);
}

std::string to_json(std::string_view text) {
  const std::string json =
      nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  // JSON allows DEL and the C1 controls as they are, but a terminal would obey them.
  std::string safe;
  safe.reserve(json.size());
  for (size_t i = 0; i < json.size(); ++i) {
    const bool is_c1 = json[i] == '\xC2' && static_cast<uint8_t>(json[i + 1]) < 0xA0;
    if (is_c1) ++i;
    if (is_c1 || json[i] == '\x7F') {
      safe += fmt::format("\\u{:04x}", static_cast<uint8_t>(json[i]));
    } else {
      safe += json[i];
    }
  }
  return safe;
}

std::string to_json(double number) { return number_to_json(number); }

std::string to_json(float number) { return number_to_json(number); }

JsonObject& JsonObject::add_raw(std::string_view key, std::string_view json) {
  fields_.push_back(fmt::format("{}: {}", to_json(key), json));
  return *this;
}

std::string JsonObject::line() const { return fmt::format("{{{}}}", fmt::join(fields_, ", ")); }

std::string JsonObject::page() const {
  return fmt::format("{{\n  {}\n}}\n", fmt::join(fields_, ",\n  "));
}

}  // namespace propane
