#include "base/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json_writer.h"

namespace propane {
namespace {

// A value of two bytes can take a hundred in memory.
constexpr int64_t kMaxValues = 5'000'000;

// This parse keeps nothing. A callback on the parse that builds the document would take quadratic
// time, because nlohmann then searches the parent at each closing brace.
template <class Refuse>
void check_limits(std::string_view text, const Refuse& refuse) {
  using Event = nlohmann::json::parse_event_t;
  int64_t values = 0;
  std::ignore = nlohmann::json::parse(text, [&](int depth, Event event, nlohmann::json& /*value*/) {
    const bool opens = event == Event::object_start || event == Event::array_start;
    if (opens && depth >= Json::kMaxDepth) throw refuse("is nested more than 64 deep");
    if ((opens || event == Event::value) && ++values > kMaxValues) {
      throw refuse("holds more than 5,000,000 values");
    }
    return opens;
  });
}

// "[json.exception.parse_error.101] parse error at line 1, column 2: ...; last read: '...'"
std::string_view cause_of(const nlohmann::json::exception& error) {
  std::string_view cause = error.what();
  cause.remove_prefix(cause.find("] ") + 2);
  return cause.substr(0, std::min<size_t>(cause.find("; last read"), 200));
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
  nlohmann::json root;
  try {
    check_limits(text, refuse);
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

std::string to_json(std::string_view text) { return json_line(text); }

std::string to_json(double number) {
  if (!std::isfinite(number)) return "null";
  std::string text = fmt::to_string(number);
  // Without a point, Python would read an int.
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

}  // namespace propane
