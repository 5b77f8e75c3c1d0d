#include "text/records.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/text_input.h"

namespace propane::text {
namespace {

using jinja::Value;

constexpr int64_t kMaxValues = 1'000'000;  // In a row.

// Past the brace that closes the object at `begin`, or as far as it is worth parsing.
size_t end_of_object(std::string_view text, size_t begin) {
  int64_t depth = 0;
  bool quoted = false;
  for (size_t i = begin; i < text.size(); ++i) {
    const char c = text[i];
    if (quoted && c == '\n') return i + 1;
    if (quoted && c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted && c == '{') ++depth;
    if (!quoted && c == '}' && --depth == 0) return i + 1;
  }
  return text.size();
}

// Takes nlohmann's events.
class ValueBuilder {
 public:
  ValueBuilder(std::string_view text, int64_t line) : text_(text), line_(line) {}

  bool null() { return add(Value::none()); }
  bool boolean(bool value) { return add(Value::boolean(value)); }
  bool number_integer(int64_t value) { return add(Value::integer(value)); }
  bool number_unsigned(uint64_t value) {
    if (value > INT64_MAX) return add(Value::real(std::to_string(value)));
    return add(Value::integer(static_cast<int64_t>(value)));
  }
  bool number_float(double value, const std::string& spelling) {
    const bool is_long_integer = spelling.find_first_of(".eE") == std::string::npos;
    return add(Value::real(is_long_integer ? spelling : to_json(value)));
  }
  bool string(std::string& text) { return add(Value::string(std::move(text))); }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_object(size_t /*size*/) { return open(); }
  bool start_array(size_t /*size*/) { return open(); }
  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }
  bool end_array() { return add(Value::list(close().values)); }
  // Of two fields with one name, the first gives the place and the last the value, as in Python.
  bool end_object() {
    Open object = close();
    Value::Fields fields;
    std::map<std::string_view, size_t> places;
    for (size_t i = 0; i < object.keys.size(); ++i) {
      const auto [place, is_new] = places.try_emplace(object.keys[i], fields.size());
      if (is_new) fields.emplace_back(object.keys[i], Value());
      fields[place->second].second = std::move(object.values[i]);
    }
    return add(Value::dict(std::move(fields)));
  }
  // "[json.exception.parse_error.101] parse error at line 1, column 2: ... - cause; last read: ..."
  [[noreturn]] bool parse_error(size_t position, const std::string& /*token*/,
                                const std::exception& error) const {
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find("] ") + 2);
    const std::string_view before = text_.substr(0, position - 1);
    const int64_t lines = std::count(before.begin(), before.end(), '\n');
    throw Error("is not valid JSON ({:.200}, at {}); mend or remove this row", cause,
                lines > 0 ? fmt::format("line {}", line_ + lines)
                          : fmt::format("byte {} of the row", position));
  }

  Value result;

 private:
  struct Open {
    std::vector<std::string> keys;
    Value::Items values;
  };

  bool open() {
    if (open_.size() >= Value::kMaxDepth / 2) {
      throw Error("is nested more than {} deep; remove this row", Value::kMaxDepth / 2);
    }
    open_.emplace_back();
    return true;
  }
  Open close() {
    Open last = std::move(open_.back());
    open_.pop_back();
    return last;
  }
  bool add(Value value) {
    if (++values_ > kMaxValues) throw Error("holds more than 1,000,000 values; remove this row");
    (open_.empty() ? result : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  std::string_view text_;
  int64_t line_;
  int64_t values_ = 0;
  std::vector<Open> open_;
};

}  // namespace

bool is_json_file(const std::filesystem::path& path) {
  const std::string extension = extension_of(path);
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

Records::Records(const std::filesystem::path& path) : text_(read_text(path)) {
  unify_line_ends(text_);
  int64_t line = 1;
  bool in_array = false;
  for (size_t at = 0; at < text_.size();) {
    const std::string_view rest = std::string_view(text_).substr(at);
    size_t bytes = std::max<size_t>(jinja::space_bytes(rest), 1);
    if (rest[0] == '{') {
      bytes = end_of_object(rest, 0);
      places_.push_back({at, at + bytes, line});
      if (rest[bytes - 1] != '}') return;  // parse() has the better words for it.
    } else if (rest[0] == (in_array ? ']' : '[')) {
      in_array = !in_array;
    } else if (rest.starts_with("\xEF\xBB\xBF")) {  // Left where files were joined.
      bytes = 3;
    } else if (rest[0] != ',' && jinja::space_bytes(rest) == 0) {
      throw Error(
          "{}:{}: is not a JSON object; write each row as one, such as {{\"text\": \"...\"}}, or "
          "for plain text, name the file *.txt",
          path.string(), line);
    }
    line += std::count(rest.begin(), rest.begin() + bytes, '\n');
    at += bytes;
  }
  if (in_array) {
    throw Error("{}:{}: ends before the array's closing ]; if the file was cut, get it again",
                path.string(), line);
  }
}

Value Records::parse(int64_t index) const {
  const Place& place = places_[index];
  const std::string_view text =
      std::string_view(text_).substr(place.begin, place.end - place.begin);
  ValueBuilder builder(text, place.line);
  nlohmann::json::sax_parse(text, &builder);
  return builder.result;
}

}  // namespace propane::text
