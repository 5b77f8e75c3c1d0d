// How a command declares its flags, with their limits, for the command line and the library alike.
// Only cli/parser.cpp includes CLI11, which is slow to compile.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace propane::commands {

enum ExitStatus { kDone = 0, kFindings = 1, kUserError = 2, kFailure = 3, kInterrupted = 130 };

struct Flag {
  std::string names;       // "--steps,--iters", or "FILE" for a positional argument.
  std::string value_name;  // Empty for a switch.
  std::string help;
  std::string default_text;
  // Gets each value as it was typed. Throws Error.
  std::function<void(const std::string&)> set;
  bool is_required = false;
  bool repeats = false;

  void required() {
    is_required = true;
    default_text.clear();
  }
};

template <class T>
struct Range {
  T low = std::numeric_limits<T>::lowest();
  T high = std::numeric_limits<T>::max();
};

// Flags write to variables that `run` must own, and show those variables' first values as defaults:
//
//   auto options = std::make_shared<Options>();
//   Command command{.name = "fmt", .summary = "Print a program in its standard form"};
//   command.path("FILE", options->file, "A MIL program").required();
//   command.run = [options] { ...; return kDone; };
struct Command {
  std::string name;
  std::string summary;
  std::string example;
  std::vector<Flag> flags;
  std::vector<Command> commands;
  std::function<ExitStatus()> run;  // Empty if it only gathers `commands`.

  Flag& toggle(std::string names, bool& target, std::string help, bool value_if_given = true);
  Flag& text(std::string names, std::string& target, std::string help);
  Flag& texts(std::string names, std::vector<std::string>& target, std::string help);  // Repeats.
  Flag& path(std::string names, std::filesystem::path& target, std::string help);
  Flag& integer(std::string names, int64_t& target, Range<int64_t> range, std::string help);
  Flag& integer(std::string names, std::optional<int64_t>& target, Range<int64_t> range,
                std::string help);
  Flag& number(std::string names, double& target, Range<double> range, std::string help);
  Flag& number(std::string names, std::optional<double>& target, Range<double> range,
               std::string help);
  Flag& custom(std::string names, std::string value_name, std::string help,
               std::function<void(const std::string&)> set);

  template <class T>
  Flag& choice(std::string names, T& target, const std::vector<std::pair<std::string, T>>& choices,
               std::string help) {
    std::vector<std::string> words;
    std::string current;
    for (const auto& [word, value] : choices) {
      words.push_back(word);
      if (value == target) current = word;
    }
    Flag& flag = one_of(std::move(names), words, std::move(help),
                        [&target, choices](size_t i) { target = choices[i].second; });
    flag.default_text = current;
    return flag;
  }
  Flag& one_of(std::string names, const std::vector<std::string>& words, std::string help,
               const std::function<void(size_t)>& pick);
};

std::vector<std::string> names_of(const Flag& flag);
// "did you mean --steps? Otherwise ", or nothing if no name is near `word`.
std::string suggest(const std::string& word, const std::vector<std::string>& known);

// These throw Error unless all of `text` is a number within `range`.
int64_t parse_integer(std::string_view text, Range<int64_t> range);
double parse_number(const std::string& text, Range<double> range);

}  // namespace propane::commands
