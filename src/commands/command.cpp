#include "commands/command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <memory>

#include "base/edit_distance.h"
#include "base/error.h"
#include "base/read_double.h"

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

}  // namespace

std::vector<std::string> names_of(const Flag& flag) {
  std::vector<std::string> names(1);
  for (const char letter : flag.names) {
    if (letter == ',') {
      names.emplace_back();
    } else {
      names.back() += letter;
    }
  }
  return names;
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

Flag& Command::custom(std::string names, std::string value_name, std::string help,
                      std::function<void(const std::string&)> set) {
  return flags.emplace_back(Flag{.names = std::move(names),
                                 .value_name = std::move(value_name),
                                 .help = std::move(help),
                                 .set = std::move(set)});
}

Flag& Command::toggle(std::string names, bool& target, std::string help, bool value_if_given) {
  return custom(std::move(names), "", std::move(help),
                [&target, value_if_given](const std::string&) { target = value_if_given; });
}

Flag& Command::text(std::string names, std::string& target, std::string help) {
  Flag& flag = custom(std::move(names), "TEXT", std::move(help),
                      [&target](const std::string& value) { target = value; });
  flag.default_text = target;
  return flag;
}

Flag& Command::texts(std::string names, std::vector<std::string>& target, std::string help) {
  Flag& flag = custom(std::move(names), "TEXT", std::move(help),
                      [&target](const std::string& value) { target.push_back(value); });
  flag.repeats = true;
  return flag;
}

Flag& Command::path(std::string names, std::filesystem::path& target, std::string help) {
  Flag& flag =
      custom(std::move(names), "PATH", std::move(help), [&target](const std::string& value) {
        if (value.empty()) throw Error("is empty; give a path");
        target = value;
      });
  flag.default_text = target.string();
  return flag;
}

Flag& Command::integer(std::string names, int64_t& target, Range<int64_t> range, std::string help) {
  Flag& flag =
      custom(std::move(names), "N", std::move(help),
             [&target, range](const std::string& value) { target = parse_integer(value, range); });
  flag.default_text = fmt::to_string(target);
  return flag;
}

Flag& Command::integer(std::string names, std::optional<int64_t>& target, Range<int64_t> range,
                       std::string help) {
  return custom(std::move(names), "N", std::move(help), [&target, range](const std::string& value) {
    target = parse_integer(value, range);
  });
}

Flag& Command::number(std::string names, double& target, Range<double> range, std::string help) {
  Flag& flag =
      custom(std::move(names), "X", std::move(help),
             [&target, range](const std::string& value) { target = parse_number(value, range); });
  flag.default_text = fmt::to_string(target);
  return flag;
}

Flag& Command::number(std::string names, std::optional<double>& target, Range<double> range,
                      std::string help) {
  return custom(std::move(names), "X", std::move(help), [&target, range](const std::string& value) {
    target = parse_number(value, range);
  });
}

Flag& Command::one_of(std::string names, const std::vector<std::string>& words, std::string help,
                      const std::function<void(size_t)>& pick) {
  return custom(std::move(names), fmt::format("{}", fmt::join(words, "|")), std::move(help),
                [words, pick](const std::string& value) {
                  const auto found = std::find(words.begin(), words.end(), value);
                  if (found == words.end()) {
                    throw Error("'{}' is not available; choose from {}", value,
                                fmt::join(words, ", "));
                  }
                  pick(found - words.begin());
                });
}

}  // namespace propane::commands
