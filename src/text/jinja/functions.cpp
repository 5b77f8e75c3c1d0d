// The global functions of Jinja, and those that transformers adds.
#include <array>
#include <cstdlib>
#include <ctime>
#include <utility>

#include "base/error.h"
#include "text/jinja/builtins.h"

namespace propane::text::jinja {
namespace {

constexpr size_t kMaxRange = 100'000;  // Jinja's sandbox has this limit.

Value count_up(const Value& /*subject*/, const Given& given) {
  const int64_t stop = given[given.has(1) ? 1 : 0].whole();
  const int64_t step = given.whole(2, 1);
  if (step == 0) throw Error("a range has a step of zero");
  Value::Items numbers;
  for (int64_t i = given.has(1) ? given[0].whole() : 0; step > 0 ? i < stop : i > stop;) {
    if (numbers.size() == kMaxRange) throw Error("a range has more than 100,000 numbers");
    numbers.push_back(Value::integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  Budget::spend(numbers.size() / 4);
  return Value::list(std::move(numbers));
}

// Acts as Python's dict(). It reads a dict or pairs, and then the named arguments.
Value make_dict(const Value& /*subject*/, const Given& given) {
  Value::Fields fields;
  for (const Value& source : given.all.positional) {
    for (const Value& pair : source.is(Value::Kind::kDict) ? source.pairs() : source.items()) {
      if (pair.length() != 2) throw Error("`{}` needs pairs of a key and a value", given.name);
      set_field(fields, pair.item(0).as_key(), pair.item(1));
    }
  }
  for (const auto& [key, value] : given.all.named) set_field(fields, key, value);
  return given.name == "dict" ? Value::dict(std::move(fields)) : Value::name_space(fields);
}

Value make_joiner(const Value& /*subject*/, const Given& given) {
  return Value::object([separator = given.get(0, Value::string(", ")).print(),
                        is_used = false](const Arguments& /*none*/) mutable {
    return Value::string(std::exchange(is_used, true) ? separator : "");
  });
}

Value make_cycler(const Value& /*subject*/, const Given& given) {
  const Value items = Value::list(given.all.positional);
  if (!items.is_true()) throw Error("`cycler` needs more arguments");
  const auto attributes = [items, at = std::make_shared<int64_t>()](std::string_view name) {
    if (name == "current") return items.item(*at);
    if (name != "next" && name != "reset") return Value();
    const auto move = [items, at, resets = name == "reset"](const Arguments& /*none*/) {
      const int64_t old = std::exchange(*at, resets ? 0 : (*at + 1) % items.length());
      return resets ? Value::none() : items.item(old);
    };
    return Value::object(move, {}, items);
  };
  return Value::object({}, attributes, items);
}

// The whole process uses one moment, so that midnight cannot fall between two renderings.
Value format_now(const Value& /*subject*/, const Given& given) {
  static const std::tm kNow = [] {
    const char* fixed = std::getenv("SOURCE_DATE_EPOCH");
    const std::time_t now =
        fixed != nullptr ? std::strtoll(fixed, nullptr, 10) : std::time(nullptr);
    std::tm parts{};
    (fixed != nullptr ? gmtime_r : localtime_r)(&now, &parts);
    return parts;
  }();
  // Python's time has no zone here, and ours has no microseconds.
  std::string format = given[0].text().substr(0, 1024);
  for (size_t at = 0; (at = format.find('%', at)) != std::string::npos;) {
    const char letter = format[at + 1];
    if (letter == 'z' || letter == 'Z' || letter == 'f') {
      format.replace(at, 2, letter == 'f' ? "000000" : "");
    } else {
      at += 2;
    }
  }
  std::array<char, 4096> text{};
  return Value::string(
      {text.data(), std::strftime(text.data(), text.size(), format.c_str(), &kNow)});
}

Value raise_exception(const Value& /*subject*/, const Given& given) {
  throw Error("it says {}", Value::string(std::string(substring(given[0].print(), 0, 300))).json());
}

constexpr auto kFunctions = std::to_array<Builtin>({
    {"range", "start stop step", count_up},
    {"dict namespace", "*", make_dict},
    {"joiner", "sep", make_joiner},
    {"cycler", "*", make_cycler},
    {"strftime_now", "format", format_now},
    {"raise_exception", "message", raise_exception},
});

}  // namespace

Value find_function(std::string_view name) {
  static const Builtins kIndex{kFunctions};
  const Callable* function = kIndex.find(name);
  if (function == nullptr) return {};
  return Value::object([function](const Arguments& given) { return (*function)({}, given); });
}

}  // namespace propane::text::jinja
