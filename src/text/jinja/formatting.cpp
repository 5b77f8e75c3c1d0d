#include "text/jinja/formatting.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "text/jinja/notation.h"
#include "text/jinja/operators.h"

namespace propane::text::jinja {
namespace {

using Is = Value::Kind;

// Says how to write one value. Both notations reduce to this.
struct Spec {
  std::string_view fill = " ";
  char align = 0;  // With '=', the fill goes between the sign and the digits.
  char sign = 0;
  char grouping = 0;
  int64_t width = 0;
  std::optional<int64_t> precision;
  char type = 0;
};

// Takes the first character if it is among `choices`, and otherwise gives 0.
char take_one_of(std::string_view& text, std::string_view choices) {
  if (text.empty() || choices.find(text[0]) == std::string_view::npos) return 0;
  const char taken = text[0];
  text.remove_prefix(1);
  return taken;
}

std::string_view take_until(std::string_view& text, std::string_view ends) {
  const std::string_view taken = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(taken.size());
  return taken;
}

int64_t take_number(std::string_view& text) {
  uint32_t number = 0;
  const auto read = std::from_chars(text.data(), text.data() + text.size(), number);
  if (read.ec == std::errc::result_out_of_range) check_size(SIZE_MAX);
  check_size(number);
  text.remove_prefix(read.ptr - text.data());
  return number;
}

[[noreturn]] void refuse(std::string_view pattern) {
  throw Error("propane cannot fill in the format {:.100}",
              Value::string(std::string(pattern)).json());
}

// The result has no sign.
std::string digits_of(const Value& value, const Spec& spec) {
  if (spec.type == 0 && !spec.precision) {
    const std::string text = value.is_whole() ? std::to_string(value.whole()) : value.print();
    return text.substr(text.starts_with('-') ? 1 : 0);
  }
  if (std::string_view("dxXob").find(spec.type) != std::string_view::npos) {
    const auto bits = static_cast<uint64_t>(value.whole());
    return fmt::format(fmt::runtime(std::string{'{', ':', spec.type, '}'}),
                       value.whole() < 0 ? -bits : bits);
  }
  const bool is_percent = spec.type == '%';
  const char type = is_percent ? 'f' : spec.type != 0 ? spec.type : 'g';
  if (type == 's' || spec.precision > 1000) throw Error("a format does not fit its number");
  const std::string text =
      fmt::format(fmt::runtime(fmt::format("{{:.{}{}}}", spec.precision.value_or(6), type)),
                  std::abs(value.number()) * (is_percent ? 100 : 1));
  const bool lacks_point = spec.type == 0 && text.find_first_of(".en") == std::string::npos;
  return text + (is_percent ? "%" : lacks_point ? ".0" : "");
}

std::string write(const Value& value, const Spec& spec) {
  if (!value.is_number() && (spec.type == 0 || spec.type == 's')) {
    return pad(substring(value.print(), 0, spec.precision.value_or(INT64_MAX)), spec.width,
               spec.align, spec.fill);
  }
  std::string digits = digits_of(value, spec);
  size_t at = std::min(digits.find_first_not_of("0123456789"), digits.size());
  while (spec.grouping != 0 && at > 3) digits.insert(at -= 3, 1, spec.grouping);
  const char mark = std::signbit(value.number()) ? '-' : spec.sign == '-' ? '\0' : spec.sign;
  const std::string sign(mark != 0 ? 1 : 0, mark);
  if (spec.align == '=') return sign + pad(digits, spec.width - std::ssize(sign), '>', spec.fill);
  return pad(sign + digits, spec.width, spec.align != 0 ? spec.align : '>', spec.fill);
}

// [[fill]align][sign][0][width][grouping][.precision][type]
Spec read_spec(std::string_view& text) {
  Spec spec;
  std::string_view after_fill = text.substr(std::min(character_bytes(text), text.size()));
  spec.align = take_one_of(after_fill, "<>^=");
  if (spec.align != 0) {
    spec.fill = text.substr(0, character_bytes(text));
    text = after_fill;
  } else {
    spec.align = take_one_of(text, "<>^=");
  }
  spec.sign = take_one_of(text, "+- ");
  if (take_one_of(text, "0") != 0) {
    if (spec.fill == " ") spec.fill = "0";
    if (spec.align == 0) spec.align = '=';
  }
  spec.width = take_number(text);
  spec.grouping = take_one_of(text, ",_");
  if (take_one_of(text, ".") != 0) spec.precision = take_number(text);
  spec.type = take_one_of(text, "sdxXobeEfFgG%");
  return spec;
}

// Reads a name or a position, and then any of .name and [key].
Value read_field(std::string_view& text, const Arguments& arguments, int64_t& next) {
  const auto key_of = [](std::string_view name) {
    std::string_view rest = name;
    const int64_t number = take_number(rest);
    return rest.empty() ? Value::integer(number) : Value::string(std::string(name));
  };
  const std::string_view name = take_until(text, ".[!:}");
  const Value key = name.empty() ? Value::integer(next++) : key_of(name);
  if (key.is_whole() && key.whole() >= std::ssize(arguments.positional)) {
    throw Error("a format has more places than values");
  }
  Value value =
      key.is_whole() ? arguments.positional[key.whole()] : Value::dict(arguments.named).field(name);
  if (!key.is_whole() && value.is(Is::kUndefined)) throw Error("a format lacks `{:.40}`", name);
  while (const char opener = take_one_of(text, ".[")) {
    value = opener == '.' ? attribute_of(value, take_until(text, ".[!:}"))
                          : subscript_of(value, key_of(take_until(text, "]")));
    take_one_of(text, "]");
  }
  return value;
}

}  // namespace

std::string format_with_percent(std::string_view pattern, const Value& values) {
  const Value::Items items = values.is(Value::Form::kTuple) ? values.items() : Value::Items{values};
  size_t next = 0;
  std::string out;
  for (std::string_view rest = pattern; out += take_until(rest, "%"), take_one_of(rest, "%");) {
    Budget::spend(4);
    if (take_one_of(rest, "%") != 0) {
      out += '%';
      continue;
    }
    Value value;
    if (take_one_of(rest, "(") != 0) {
      value = values.field(take_until(rest, ")"));
      if (take_one_of(rest, ")") == 0 || value.is(Is::kUndefined)) refuse(pattern);
    } else {
      if (next == items.size()) throw Error("a format has more places than values");
      value = items[next++];
    }
    Spec spec{.align = '>'};
    while (const char flag = take_one_of(rest, "-+ 0")) {
      if (flag == '-') spec.align = '<';
      if (flag == '0' && spec.align != '<') spec.align = '=';
      if (flag == '+' || flag == ' ') spec.sign = flag;
    }
    spec.width = take_number(rest);
    if (take_one_of(rest, ".") != 0) spec.precision = take_number(rest);
    spec.type = take_one_of(rest, "srdixXoeEfFgG");
    if (spec.type == 0) refuse(pattern);
    if (spec.type == 's' || spec.type == 'r') {
      value = Value::string(spec.type == 's' ? value.print() : write_python(value));
      spec.type = 's';
      if (spec.align == '=') spec.align = '>';
    } else if (spec.type == 'd' || spec.type == 'i') {
      if (spec.precision) refuse(pattern);
      value = truncated(value);
      spec.type = 0;
    }
    if (spec.align == '=') spec.fill = "0";
    out += write(value, spec);
    check_size(out.size());
  }
  if (next < items.size() && !values.is(Is::kDict)) {
    throw Error("a format has more values than places");
  }
  return out;
}

std::string format_with_braces(std::string_view pattern, const Arguments& arguments) {
  int64_t next = 0;
  std::string out;
  for (std::string_view rest = pattern; out += take_until(rest, "{}"), !rest.empty();) {
    Budget::spend(4);
    const char brace = take_one_of(rest, "{}");
    if (take_one_of(rest, {&brace, 1}) != 0) {
      out += brace;
      continue;
    }
    if (brace == '}') refuse(pattern);
    Value value = read_field(rest, arguments, next);
    if (take_one_of(rest, "!") != 0) {
      const char conversion = take_one_of(rest, "rs");
      if (conversion == 0) refuse(pattern);
      value = Value::string(conversion == 'r' ? write_python(value) : value.print());
    }
    std::string_view spec = take_one_of(rest, ":") != 0 ? take_until(rest, "}") : "";
    out += spec.empty() ? value.print() : write(value, read_spec(spec));
    if (!spec.empty() || take_one_of(rest, "}") == 0) refuse(pattern);
    check_size(out.size());
  }
  return out;
}

}  // namespace propane::text::jinja
