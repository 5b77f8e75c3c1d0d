#include "commands/command.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "base/edit_distance.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/read_double.h"
#include "commands/wording.h"

namespace propane::commands {
namespace {

template <class T>
[[noreturn]] void refuse(std::string_view text, std::string_view kind, Range<T> range) {
  const Range<T> any;
  std::string bounds;
  if (range.high != any.high) {
    bounds = fmt::format(" from {} to {}", range.low, range.high);
  } else if (range.low != any.low) {
    bounds = fmt::format(" of {} or more", range.low);
  }
  throw Error("'{}' is not allowed; give {}{}", text, kind, bounds);
}

int64_t parse_integer(std::string_view text, Range<int64_t> range) {
  int64_t value = 0;
  const char* first = std::to_address(text.begin());
  const char* last = first + text.size();
  const auto [end, error] = std::from_chars(first, last, value);
  if (error != std::errc{} || end != last || value < range.low || value > range.high) {
    refuse(text, "a whole number", range);
  }
  return value;
}

double parse_number(const std::string& text, Range<double> range) {
  char* end = nullptr;
  const double value = read_double(text.c_str(), &end);
  if (text.empty() || *end != '\0' || std::isnan(value) || value < range.low ||
      value > range.high) {
    refuse(text, "a number", range);
  }
  return value;
}

}  // namespace

std::vector<std::string> Flag::spellings() const {
  std::vector<std::string> all(1);
  for (const char letter : names) {
    if (letter == ',') {
      all.emplace_back();
    } else {
      all.back() += letter;
    }
  }
  return all;
}

std::string suggest(const std::string& word, const std::vector<std::string>& known) {
  std::string hint;
  size_t least = std::max<size_t>(2, word.size() / 4) + 1;
  for (const std::string& name : known) {
    const bool shortened = word.size() > 3 && name.starts_with(word);
    const bool lengthened = name.size() > 4 && word.starts_with(name);  // --output for --out.
    const size_t distance =
        shortened ? 1 : std::min(edit_distance(word, name), lengthened ? size_t{2} : least);
    if (distance < least) {
      least = distance;
      hint = fmt::format("did you mean {}? Otherwise ", name);
    }
  }
  return hint;
}

std::string as_typed(const JsonValue& value) {
  if (value.is_null()) return "";
  if (value.is_number_float()) return fmt::to_string(value.get<double>());
  if (!value.is_array()) return value.is_string() ? value.get<std::string>() : value.dump();
  std::vector<std::string> items;
  for (const JsonValue& item : value) items.push_back(as_typed(item));
  return fmt::to_string(fmt::join(items, ","));
}

Flag& Command::custom(std::string names, std::string value_name, std::string help,
                      std::function<void(const std::string&)> set, std::function<JsonValue()> get) {
  std::string shown = value_name.empty() ? "" : as_typed(get());
  return flags.emplace_back(Flag{std::move(names), std::move(value_name), std::move(help),
                                 std::move(shown), std::move(set), std::move(get)});
}

Flag& Command::toggle(std::string names, bool& target, std::string help, bool value_if_given) {
  const auto set = [&target, value_if_given](const std::string& value) {
    if (value != "true" && value != "false")
      throw Error("'{}' is not allowed; give true or false", value);
    target = (value == "true") == value_if_given;
  };
  return custom(std::move(names), "", std::move(help), set,
                [&target, value_if_given] { return target == value_if_given; });
}

Flag& Command::text(std::string names, std::string& target, std::string help) {
  const auto set = [&target](const std::string& value) { target = value; };
  return custom(std::move(names), "TEXT", std::move(help), set, [&target] { return target; });
}

Flag& Command::texts(std::string names, std::vector<std::string>& target, std::string help) {
  const auto set = [&target](const std::string& value) { target.push_back(value); };
  Flag& flag = custom(std::move(names), "TEXT", std::move(help), set, [&target] { return target; });
  flag.repeats = true;
  return flag;
}

Flag& Command::path(std::string names, std::filesystem::path& target, std::string help) {
  const auto set = [&target](const std::string& value) {
    if (value.empty()) throw Error("is empty; give a path");
    target = value;
  };
  return custom(std::move(names), "PATH", std::move(help), set,
                [&target] { return target.string(); });
}

template <class T>
Flag& Command::integer(std::string names, T& target, Range<int64_t> range, std::string help) {
  const auto set = [&target, range](const std::string& text) {
    target = parse_integer(text, range);
  };
  return custom(std::move(names), "N", std::move(help), set, [&target] { return target; });
}
template Flag& Command::integer(std::string, int64_t&, Range<int64_t>, std::string);
template Flag& Command::integer(std::string, std::optional<int64_t>&, Range<int64_t>, std::string);

template <class T>
Flag& Command::number(std::string names, T& target, Range<double> range, std::string help) {
  const auto set = [&target, range](const std::string& text) {
    target = parse_number(text, range);
  };
  return custom(std::move(names), "X", std::move(help), set, [&target] { return target; });
}
template Flag& Command::number(std::string, double&, Range<double>, std::string);
template Flag& Command::number(std::string, std::optional<double>&, Range<double>, std::string);

Flag& Command::one_of(std::string names, const std::vector<std::string>& words, std::string help,
                      const std::function<void(size_t)>& pick,
                      const std::function<bool(size_t)>& is_picked) {
  const auto set = [words, pick](const std::string& value) {
    const auto found = std::ranges::find(words, value);
    if (found != words.end()) return pick(found - words.begin());
    throw Error("'{}' is not available; choose from {}", value, fmt::join(words, ", "));
  };
  const auto get = [words, is_picked]() -> JsonValue {
    for (size_t i = 0; i < words.size(); ++i) {
      if (is_picked(i)) return words[i];
    }
    return nullptr;
  };
  return custom(std::move(names), fmt::to_string(fmt::join(words, "|")), std::move(help), set, get);
}

void Command::give(const Flag& flag, const std::string& value) const {
  try {
    if (value.find('\0') != std::string::npos) throw Error("holds a zero byte; remove it");
    flag.set(value);
  } catch (const Error& error) {
    throw Error("{}: {}", flag.spellings().front(), error.what());
  }
  if (given == nullptr) return;
  (*given)[flag.key()] = value;
  if (flag.is_switch() && value == "false") given->erase(flag.key());
}

const Flag& Command::find(std::string key) const {
  std::ranges::replace(key, '_', '-');
  std::vector<std::string> known;
  for (const Flag& flag : flags) {
    for (const std::string& dashed : flag.spellings()) {
      if (known.emplace_back(dashed.substr(2)) == key) return flag;
    }
  }
  throw Error("{0}: is not an option of {1}; {2}see `propane {1} --help`", key, name,
              suggest(key, known));
}

void Command::set_by_name(const std::vector<std::pair<std::string, std::string>>& values) const {
  std::set<const Flag*> seen;
  for (const auto& [key, value] : values) give(**seen.insert(&find(key)).first, value);
  for (const Flag& flag : flags) {
    if (flag.is_required && !seen.contains(&flag))
      throw Error("--{}: is required; add it to the options", flag.key());
  }
}

void Command::execute(const std::function<void()>& work) const {
  // In the library, the thread count holds for one call.
  const struct Restore {
    int before = thread_count();
    ~Restore() {
      if (thread_count() != before) set_thread_count(before);
    }
  } restore;
  if (*threads) set_thread_count(static_cast<int>(**threads));
  with_wording(work);
}

}  // namespace propane::commands
