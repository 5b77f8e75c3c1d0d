// The filters of strings and numbers.
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/read_double.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/notation.h"
#include "text/jinja/operators.h"

namespace propane::text::jinja {
namespace {

using Is = Value::Kind;
using Form = Value::Form;

Value as_text(const Value& subject) {
  return subject.is(Is::kString) ? subject : Value::string(subject.print());
}

Value to_string(const Value& subject, const Given& /*given*/) { return as_text(subject); }

Value as_method(const Value& subject, const Given& given) {
  return call_method(given.name == "trim" ? "strip" : given.name, as_text(subject), given.all);
}

Value center(const Value& subject, const Given& given) {
  return call_method("center", as_text(subject), {{given.get(0, Value::integer(80))}});
}

Value replace(const Value& subject, const Given& given) {
  return call_method("replace", as_text(subject),
                     {{as_text(given[0]), as_text(given[1]), given.get(2)}});
}

// Unlike the method, it starts a word only after white space, a hyphen or an opening bracket.
Value title(const Value& subject, const Given& /*given*/) {
  std::string text;
  bool starts_word = true;
  for (const Value& each : as_text(subject).items()) {
    const std::string& character = each.text();
    text += change_case(character, starts_word ? Case::kUpper : Case::kLower);
    starts_word = space_bytes(character) > 0 || character.find_first_of("-({[<") == 0;
  }
  return Value::string(std::move(text));
}

std::string indentation(const Value& width) {
  return width.is(Is::kString) ? width.text() : repeat(" ", width.whole());
}

Value indent(const Value& subject, const Given& given) {
  const std::string margin = indentation(given.get(0, Value::integer(4)));
  const Value::Items lines =
      call_method("splitlines", Value::string(subject.text() + "\n"), {}).items();
  std::string text;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) text += '\n';
    if (is_first ? given.flag(1) : line.is_true() || given.flag(2)) text += margin;
    text += line.text();
    check_size(text.size());
  }
  return Value::string(std::move(text), subject.form());
}

Value truncate(const Value& subject, const Given& given) {
  const Value end = given.get(2, Value::string("..."));
  const int64_t length = given.whole(0, 255);
  if (length < end.length()) throw Error("`truncate` has no room for its ending");
  if (subject.length() - length <= given.whole(3, 5)) return subject;
  std::string_view kept = substring(subject.text(), 0, length - end.length());
  if (!given.flag(1)) kept = kept.substr(0, kept.rfind(' '));
  return Value::string(std::string(kept) + end.text());
}

Value count_words(const Value& subject, const Given& /*given*/) {
  int64_t words = 0;
  bool was_inside = false;
  for (const Value& character : as_text(subject).items()) {
    const char group = category_of(character.text())[0];
    const bool is_inside = group == 'L' || group == 'N' || character.text() == "_";
    words += is_inside && !was_inside ? 1 : 0;
    was_inside = is_inside;
  }
  return Value::integer(words);
}

Value format(const Value& subject, const Given& given) {
  const Value values = given.all.named.empty() ? Value::list(given.all.positional, Form::kTuple)
                                               : Value::dict(given.all.named);
  return Value::string(format_with_percent(subject.print(), values));
}

Value mark_up(const Value& subject, const Given& given) {
  const bool escapes =
      given.name == "forceescape" || (given.name != "safe" && !subject.is(Form::kMarkup));
  return Value::string(escapes ? escape_html(subject.print()) : subject.print(), Form::kMarkup);
}

// transformers replaces Jinja's filter with json.dumps.
Value to_json(const Value& subject, const Given& given) {
  JsonStyle style{.ascii_only = given.flag(0), .sorts_keys = given.flag(3)};
  if (given.has(1)) {
    style.indent = indentation(given[1]);
    style.after_item = ",";
  }
  if (given.has(2)) {
    style.after_item = given[2].item(0).text();
    style.after_key = given[2].item(1).text();
  }
  return Value::string(write_json(subject, style));
}

Value or_default(const Value& subject, const Given& given) {
  const bool is_lacking = subject.is(Is::kUndefined) || (given.flag(1) && !subject.is_true());
  return is_lacking ? given.get(0, Value::string("")) : subject;
}

// Returns a string as Python's int and float read it.
std::string spelling_of(const Value& subject) {
  std::string text(strip(subject.text()));
  std::erase(text, '_');
  return text.substr(text.starts_with('+') ? 1 : 0);
}

std::optional<double> read_number(const Value& subject) {
  if (subject.is_number() || subject.is(Is::kUndefined)) return subject.number();
  if (!subject.is(Is::kString)) return std::nullopt;
  const std::string text = spelling_of(subject);
  char* end = nullptr;
  const double number = read_double(text.c_str(), &end);
  const bool is_decimal = !text.empty() && text.find_first_of("xX") == std::string::npos;
  return is_decimal && *end == '\0' ? std::optional(number) : std::nullopt;
}

Value to_float(const Value& subject, const Given& given) {
  const std::optional<double> number = read_number(subject);
  return number ? Value::real(*number) : given.get(0, Value::real(0.0));
}

Value to_int(const Value& subject, const Given& given) {
  if (subject.is_number()) return truncated(subject);
  if (subject.is(Is::kString)) {
    const int base = static_cast<int>(std::clamp<int64_t>(given.whole(1, 10), 2, 36));
    std::string text = spelling_of(subject);
    if (base != 10 && text.starts_with(base == 16 ? "0x" : base == 8 ? "0o" : "0b")) {
      text.erase(0, 2);
    }
    int64_t whole = 0;
    const auto read = std::from_chars(text.data(), text.data() + text.size(), whole, base);
    if (read.ec == std::errc() && *read.ptr == '\0') return Value::integer(whole);
  }
  const std::optional<double> number = read_number(subject);
  if (number && std::isfinite(*number)) return truncated(Value::real(*number));
  return given.get(0, Value::integer(0));
}

Value absolute(const Value& subject, const Given& /*given*/) {
  return apply_operator("*", subject, Value::integer(std::signbit(subject.number()) ? -1 : 1));
}

Value round(const Value& subject, const Given& given) {
  const int64_t digits = std::clamp<int64_t>(given.whole(0, 0), -300, 300);
  const std::string method = given.get(1, Value::string("common")).text();
  const double scale = std::pow(10.0, digits);
  const double scaled = subject.number() * scale;
  if (method == "ceil") return Value::real(std::ceil(scaled) / scale);
  if (method == "floor") return Value::real(std::floor(scaled) / scale);
  if (digits < 0) {
    const Value rounded = Value::real(std::nearbyint(scaled) * std::pow(10.0, -digits));
    return subject.is_whole() ? truncated(rounded) : rounded;
  }
  if (subject.is_whole()) return truncated(subject);
  // Python rounds the exact value, as printing does, and scaling would not.
  return Value::real(
      read_double(fmt::format("{:.{}f}", subject.number(), digits).c_str(), nullptr));
}

Value attribute(const Value& subject, const Given& given) {
  const std::string& name = given[0].text();
  const bool is_only_a_field = subject.is(Is::kDict) && find_method(subject, name) == nullptr;
  return is_only_a_field ? Value() : attribute_of(subject, name);
}

constexpr auto kScalarFilters = std::to_array<Builtin>({
    {"string", "", to_string},
    {"trim lower upper capitalize", "*", as_method},
    {"center", "width", center},
    {"replace", "old new count", replace},
    {"title", "", title},
    {"indent", "width first blank", indent},
    {"truncate", "length killwords end leeway", truncate},
    {"wordcount", "", count_words},
    {"format", "*", format},
    {"safe e escape forceescape", "", mark_up},
    {"tojson", "ensure_ascii indent separators sort_keys", to_json},
    {"default d", "default_value boolean", or_default},
    {"float", "default", to_float},
    {"int", "default base", to_int},
    {"abs", "", absolute},
    {"round", "precision method", round},
    {"attr", "name", attribute},
});

}  // namespace

Value call_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const Builtins kIndex{kScalarFilters, sequence_filters()};
  const Callable* filter = kIndex.find(name);
  if (filter == nullptr) throw Error("propane does not have the filter `{:.40}`", name);
  return (*filter)(subject, arguments);
}

}  // namespace propane::text::jinja
