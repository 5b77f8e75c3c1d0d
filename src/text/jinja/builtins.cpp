#include "text/jinja/builtins.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <ctime>
#include <optional>

#include "base/error.h"
#include "text/jinja/operators.h"

namespace propane::text::jinja {
namespace {

using Is = Value::Kind;

constexpr int64_t kMaxRange = 100'000;  // As in Jinja's sandbox.

// A call as a builtin sees it. A builtin matches only calls whose arguments it implements.
struct Call {
  std::string_view name;
  const Arguments& arguments;

  [[nodiscard]] size_t count() const { return arguments.positional.size(); }
  [[nodiscard]] bool is(std::string_view wanted, size_t least = 0, size_t most = 0) const {
    return name == wanted && arguments.named.empty() && count() >= least && count() <= most;
  }
  Value operator[](size_t i) const { return i < count() ? arguments.positional[i] : Value::none(); }
  [[noreturn]] void refuse(const char* kind) const {
    throw Error("propane does not have the {} `{}`, or not with these arguments", kind, name);
  }
};

Value strip(const std::string& text, const Value& characters, bool left, bool right) {
  const std::string* set = characters.is(Is::kNone) ? nullptr : &characters.text();
  std::string_view rest = text;
  if (left) rest = strip_left(rest, set);
  if (right) rest = strip_right(rest, set);
  return Value::string(std::string(rest));
}

Value::Items split(std::string_view text, const std::string& separator, int64_t cuts) {
  if (separator.empty()) throw Error("it splits at an empty string");
  Value::Items parts;
  for (size_t at = 0; cuts-- != 0 && (at = text.find(separator)) != std::string_view::npos;) {
    parts.push_back(Value::string(std::string(text.substr(0, at))));
    text.remove_prefix(at + separator.size());
  }
  parts.push_back(Value::string(std::string(text)));
  return parts;
}

Value join(const Value::Items& items, const std::string& separator) {
  std::string text;
  for (size_t i = 0; i < items.size() && text.size() <= Value::kMaxBytes; ++i) {
    text += (i > 0 ? separator : "") + items[i].print();
  }
  return Value::string(std::move(text));
}

// Those that are both a filter and a method of strings.
std::optional<Value> change_text(const Call& call, const Value& subject) {
  if (call.is("replace", 2, 3)) {
    return join(split(subject.text(), call[0].text(), call.count() == 3 ? call[2].whole() : -1),
                call[1].text());
  }
  if (!call.is("upper") && !call.is("lower") && !call.is("capitalize")) return std::nullopt;
  std::string text = subject.text();
  for (char& c : text) {
    if ((c & 0x80) != 0) throw Error("propane changes the case of ASCII only");
    const bool upper = call.name == "upper" || (call.name == "capitalize" && &c == text.data());
    c = static_cast<char>(upper ? std::toupper(c) : std::tolower(c));
  }
  return Value::string(std::move(text));
}

Value::Items pairs_of(const Value& object) {
  Value::Items pairs;
  for (const auto& [key, value] : object.fields()) {
    pairs.push_back(Value::list({Value::string(key), value}));
  }
  return pairs;
}

Value write_json(const Call& call, const Value& subject) {
  int64_t indent = -1;
  for (const auto& [key, value] : call.arguments.named) {
    if (key == "indent" && value.whole() >= 0 && value.whole() <= 16) {
      indent = value.whole();
    } else if (key != "ensure_ascii" || value.is_true()) {
      call.refuse("filter");
    }
  }
  return Value::string(subject.json(indent));
}

// select, reject, selectattr and rejectattr
Value select(const Call& call, const Value& subject) {
  const size_t test = call.name.ends_with("attr") ? 1 : 0;
  if (test == 1 && call[0].text().find_first_of(".0123456789") != std::string::npos) {
    call.refuse("filter");  // A path through several fields.
  }
  Arguments rest;
  if (call.count() > test + 1) rest.positional.push_back(call[test + 1]);
  Value::Items kept;
  for (const Value& item : subject.is_true() ? subject.items() : Value::Items()) {
    const Value tested = test == 1 ? subscript_of(item, call[0]) : item;
    const bool passes =
        call.count() > test ? call_test(call[test].text(), tested, rest) : tested.is_true();
    if (passes == call.name.starts_with("select")) kept.push_back(item);
  }
  return Value::generator(std::move(kept));
}

bool has_affix(const Call& call, const std::string& text) {
  const Value::Items affixes = call[0].is(Is::kList) ? call[0].items() : Value::Items{call[0]};
  return std::any_of(affixes.begin(), affixes.end(), [&](const Value& affix) {
    return call.name == "startswith" ? text.starts_with(affix.text())
                                     : text.ends_with(affix.text());
  });
}

Value count_up(const Call& call) {
  const int64_t start = call.count() > 1 ? call[0].whole() : 0;
  const int64_t stop = call[call.count() > 1 ? 1 : 0].whole();
  const int64_t step = call.count() > 2 ? call[2].whole() : 1;
  for (const int64_t number : {start, stop, step}) {
    if (number < -kMaxRange || number > kMaxRange || step == 0) call.refuse("function");
  }
  Value::Items numbers;
  for (int64_t i = start; step > 0 ? i < stop : i > stop; i += step) {
    numbers.push_back(Value::integer(i));
  }
  return Value::list(std::move(numbers));
}

// One moment for the whole process, so that midnight cannot fall between two renderings of a chat.
Value format_now(const std::string& format) {
  static const std::tm kNow = [] {
    const char* fixed = std::getenv("SOURCE_DATE_EPOCH");
    const std::time_t now =
        fixed != nullptr ? std::strtoll(fixed, nullptr, 10) : std::time(nullptr);
    std::tm parts{};
    (fixed != nullptr ? gmtime_r : localtime_r)(&now, &parts);
    return parts;
  }();
  std::array<char, 1024> text{};
  return Value::string(
      {text.data(), std::strftime(text.data(), text.size(), format.c_str(), &kNow)});
}

}  // namespace

Value call_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  const Call call{name, arguments};
  if (call.is("trim", 0, 1)) return strip(subject.print(), call[0], true, true);
  if (call.is("length") || call.is("count")) return Value::integer(subject.length());
  if (name == "tojson" && call.count() == 0) return write_json(call, subject);
  if (call.is("string")) return Value::string(subject.print());
  if (call.is("list")) return Value::list(subject.items());
  if (call.is("first")) return Value::list(subject.items()).item(0);
  if (call.is("last")) return Value::list(subject.items()).item(-1);
  if (call.is("join", 0, 1)) return join(subject.items(), call.count() > 0 ? call[0].text() : "");
  if (call.is("items")) {
    return Value::generator(subject.is(Is::kUndefined) ? Value::Items() : pairs_of(subject));
  }
  if (call.is("default", 1, 2) || call.is("d", 1, 2)) {
    const bool lacking = subject.is(Is::kUndefined) || (call[1].is_true() && !subject.is_true());
    return lacking ? call[0] : subject;
  }
  if (call.is("select", 0, 2) || call.is("reject", 0, 2) || call.is("selectattr", 1, 3) ||
      call.is("rejectattr", 1, 3)) {
    return select(call, subject);
  }
  if (std::optional<Value> changed = change_text(call, subject)) return *changed;
  call.refuse("filter");
}

bool call_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  const Call call{name, arguments};
  if (call.is("defined")) return !subject.is(Is::kUndefined);
  if (call.is("undefined")) return subject.is(Is::kUndefined);
  if (call.is("none")) return subject.is(Is::kNone);
  if (call.is("string")) return subject.is(Is::kString);
  if (call.is("mapping")) return subject.is(Is::kDict);
  if (call.is("boolean")) return subject.is(Is::kBool);
  if (call.is("number")) return subject.is_whole() || subject.is(Is::kFloat);
  if (call.is("true")) return subject.is(Is::kBool) && subject.is_true();
  if (call.is("false")) return subject.is(Is::kBool) && !subject.is_true();
  if (call.is("odd") || call.is("even")) return (subject.whole() % 2 == 0) == (name == "even");
  if (call.is("iterable") || call.is("sequence")) {
    return subject.is(Is::kUndefined) || subject.is(Is::kString) || subject.is(Is::kList) ||
           subject.is(Is::kDict);
  }
  if (call.is("equalto", 1, 1) || call.is("eq", 1, 1)) return subject.equals(call[0]);
  if (call.is("==", 1, 1) || call.is("!=", 1, 1) || call.is("in", 1, 1)) {
    return apply_operator(name, subject, call[0]).is_true();
  }
  call.refuse("test");
}

Value call_method(std::string_view name, const Value& subject, const Arguments& arguments) {
  const Call call{name, arguments};
  if (call.is("items")) return Value::list(pairs_of(subject));
  if (call.is("keys") && subject.is(Is::kDict)) return Value::list(subject.items());
  if (call.is("get", 1, 2) && subject.is(Is::kDict)) {
    const Value found = subject.field(call[0].text());
    return found.is(Is::kUndefined) ? call[1] : found;
  }
  if (call.is("strip", 0, 1) || call.is("lstrip", 0, 1) || call.is("rstrip", 0, 1)) {
    return strip(subject.text(), call[0], name != "rstrip", name != "lstrip");
  }
  if (call.is("startswith", 1, 1) || call.is("endswith", 1, 1)) {
    return Value::boolean(has_affix(call, subject.text()));
  }
  if (call.is("split", 1, 2)) {
    return Value::list(
        split(subject.text(), call[0].text(), call.count() == 2 ? call[1].whole() : -1));
  }
  if (std::optional<Value> changed = change_text(call, subject)) return *changed;
  call.refuse("method");
}

Value call_function(std::string_view name, const Arguments& arguments) {
  const Call call{name, arguments};
  if (name == "namespace" && call.count() == 0) return Value::name_space(arguments.named);
  if (call.is("range", 1, 3)) return count_up(call);
  if (call.is("strftime_now", 1, 1)) return format_now(call[0].text());
  if (call.is("raise_exception", 1, 1)) throw Error("it says \"{:.300}\"", call[0].print());
  call.refuse("function");
}

bool is_function(std::string_view name) {
  return name == "namespace" || name == "range" || name == "strftime_now" ||
         name == "raise_exception";
}

}  // namespace propane::text::jinja
