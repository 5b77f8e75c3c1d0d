#include "data/records.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/text_input.h"
#include "data/table.h"

namespace propane::data {
namespace {

using jinja::Value;

constexpr int64_t kMaxValues = 1'000'000;  // The limit is for one row.

// An input iterator that lets its owner see how far nlohmann has read.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  char operator*() const { return **at; }
  Cursor& operator++() {
    ++*at;
    return *this;
  }
  bool operator==(const Cursor& other) const { return *at == *other.at; }

  const char** at;
};

// Builds a value from nlohmann's events.
class ValueBuilder {
 public:
  // Reads the value that starts `text`, and leaves what follows it. Returns whether it is valid.
  bool parse(std::string_view text) {
    open_.clear();
    at_ = text.data();
    const char* end = text.data() + text.size();
    return nlohmann::json::sax_parse(Cursor{&at_}, Cursor{&end}, this,
                                     nlohmann::json::input_format_t::json, /*strict=*/false);
  }
  [[nodiscard]] const char* position() const { return at_; }

  bool null() { return add(Value::none()); }
  bool boolean(bool value) { return add(Value::boolean(value)); }
  bool number_integer(int64_t value) { return add(Value::integer(value)); }
  bool number_unsigned(uint64_t value) {
    if (nulls.contains(at_ - 2)) return null();  // The parser has read one byte past the digit.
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
  bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    std::string_view what = error.what();
    what = what.substr(0, what.find("; last read"));
    const size_t dash = what.find(" - ");
    cause = what.substr(dash != std::string_view::npos ? dash + 3 : what.find("] ") + 2, 200);
    return false;
  }

  Value result;
  std::string cause;            // This says why parse() failed.
  std::set<const char*> nulls;  // The zeros at these places stand for null.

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

  const char* at_ = nullptr;
  int64_t values_ = 0;
  std::vector<Open> open_;
};

// Python writes an empty cell of a table as NaN, which JSON lacks. Overwrites the one at which the
// parser stopped with a zero of the same width.
bool blank_out_nan(std::span<char> row, size_t stop) {
  for (const std::string_view word : {"NaN", "-Infinity", "Infinity"}) {
    const size_t begin = stop - (word[0] == '-' ? 1 : 0);
    if (!std::string_view(row.data(), row.size()).substr(begin).starts_with(word)) continue;
    std::ranges::fill(row.subspan(begin, word.size()), ' ');
    row[stop] = '0';
    return true;
  }
  return false;
}

// Gives the object that starts `rest`, and its length. `line` is the line on which it starts.
std::pair<Value, size_t> parse_object(std::span<char> rest, int64_t line, char usual_end) {
  const std::string_view text(rest.data(), std::min(rest.size(), jinja::kMaxValueBytes));
  const auto too_long = [] { return Error("is a row of more than 256 MiB; split or remove it"); };
  // This comes first, because the parser would hold several copies of so long a string.
  if (text.size() < rest.size() && text.find(usual_end) == std::string_view::npos) throw too_long();
  ValueBuilder builder;
  while (!builder.parse(text)) {
    const size_t stop = builder.position() - text.data() - 1;
    if (stop + 1 == jinja::kMaxValueBytes) throw too_long();
    if (!blank_out_nan(rest, stop)) {
      const int64_t lines = std::ranges::count(text.substr(0, stop), '\n');
      throw Error("is not valid JSON ({}, at {}); mend or remove this row", builder.cause,
                  lines > 0 ? fmt::format("line {}", line + lines)
                            : fmt::format("byte {} of the row", stop + 1));
    }
    builder.nulls.insert(text.data() + stop);
  }
  return {std::move(builder.result), builder.position() - text.data()};
}

void read_json(std::string& text, const std::string& source, const RecordSink& sink) {
  int64_t line = 1;
  bool in_array = false;
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = std::string_view(text).substr(at);
    size_t bytes = std::max<size_t>(jinja::space_bytes(rest), 1);
    if (rest[0] == '{') {
      Value record;
      try {
        std::tie(record, bytes) =
            parse_object(std::span(text).subspan(at), line, in_array ? '}' : '\n');
      } catch (const Error& error) {
        throw Error("{}:{}: {}", source, line, error.what());
      }
      sink(line, std::move(record));
    } else if (rest[0] == (in_array ? ']' : '[')) {
      in_array = !in_array;
    } else if (rest.starts_with("\uFEFF")) {  // Joining files leaves their marks between the rows.
      bytes = 3;
    } else if (rest[0] != ',' && jinja::space_bytes(rest) == 0) {
      throw Error(
          "{}:{}: is not a JSON object; write each row as one, such as {{\"text\": \"...\"}}, or "
          "for plain text, name the file *.txt",
          source, line);
    }
    line += std::ranges::count(rest.substr(0, bytes), '\n');
    at += bytes;
  }
  if (in_array) {
    throw Error("{}:{}: ends before the array's closing ]; if the file was cut, get it again",
                source, line);
  }
}

// Each line that is not blank is a prompt.
void read_lines(std::string_view text, const RecordSink& sink) {
  for (int64_t line = 1; !text.empty(); ++line) {
    const std::string_view prompt = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(prompt.size() + 1, text.size()));
    if (!jinja::strip_left(prompt).empty())
      sink(line, Value::dict({{"prompt", Value::string(std::string(prompt))}}));
  }
}

}  // namespace

bool starts_as_json(std::string_view text) {
  const auto take = [&](char mark) {
    text = jinja::strip_left(text);
    const bool found = text.starts_with(mark);
    if (found) text.remove_prefix(1);
    return found;
  };
  take('[');
  return take('{') && (take('"') || take('\''));
}

void read_records(const std::filesystem::path& path, const RecordSink& sink, Purpose purpose) {
  std::string text = read_text(path);
  unify_line_ends(text);
  const std::string extension = extension_of(path);
  if (extension.find("json") != std::string::npos || starts_as_json(text)) {
    read_json(text, path.string(), sink);
  } else if (purpose == Purpose::kAnswering && extension == ".txt") {
    read_lines(text, sink);
  } else {
    read_table(text, path.string(), sink, purpose);
  }
}

Value parse_embedded_json(std::string_view text) {
  text = jinja::strip_right(text);
  ValueBuilder builder;
  const bool is_whole = builder.parse(text) && builder.position() == text.data() + text.size();
  return is_whole ? builder.result : Value();
}

}  // namespace propane::data
