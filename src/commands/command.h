// A command's options are declared once, as a table of flags. The command line, the library's
// options by name, and what a training run stores and compares all follow from that table.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/json_writer.h"

namespace propane::commands {

class Console;

enum ExitStatus { kDone = 0, kFindings = 1, kUserError = 2, kFailure = 3, kInterrupted = 130 };

// Says what a training run keeps of a flag. Each class adds to the one before it.
enum class Resume {
  kForgotten,   // The flag belongs to one call or one machine.
  kInherited,   // If it was given, propane-run.json lists it, and --resume takes it from there.
  kListed,      // propane-run.json lists its default too.
  kAdjustable,  // The checkpoint holds it, all ranks must agree on it, and a change gets a notice.
  kFixed,       // A change is refused.
};

struct Flag {
  std::string names;       // "--steps,--iters", or "FILE" for a positional argument.
  std::string value_name;  // It is empty for a switch.
  std::string help;
  std::string default_text;
  std::function<void(const std::string&)> set;  // It gets a value as typed, and throws Error.
  std::function<JsonValue()> get;               // It gives null for no value.
  Resume resume = Resume::kInherited;
  bool is_required = false;
  bool repeats = false;
  bool is_list = false;      // Its one value has items, parted by commas.
  bool names_flags = false;  // Its value is a TOML file of other flags, which the parser reads.
  std::string rival;         // This flag and the one with that key decide the same thing.
  bool ranks_agree = false;  // The ranks must agree on it even if no checkpoint holds it.
  // While this is false, another flag has replaced this one or turned it off, so a run neither
  // stores nor inherits it.
  std::function<bool()> applies = [] { return true; };

  Flag& required() { return is_required = true, default_text.clear(), *this; }
  Flag& shown_as(std::string name) { return value_name = std::move(name), *this; }
  Flag& by_default(std::string text) { return default_text = std::move(text), *this; }
  Flag& list() { return is_list = true, *this; }
  Flag& instead_of(std::string key) { return rival = std::move(key), *this; }
  Flag& on_resume(Resume kind) { return resume = kind, *this; }
  Flag& same_on_all_ranks() { return ranks_agree = true, *this; }
  Flag& when(std::function<bool()> test) { return applies = std::move(test), *this; }

  [[nodiscard]] bool is_switch() const { return value_name.empty(); }
  [[nodiscard]] std::vector<std::string> spellings() const;
  [[nodiscard]] std::string key() const { return spellings().front().substr(2); }  // "steps"
};

template <class T>
struct Range {
  T low = std::numeric_limits<T>::lowest();
  T high = std::numeric_limits<T>::max();
};

// Holds the values as they were typed, by Flag::key().
using Given = std::map<std::string, std::string>;

// Each flag refers to a member of the options, and shows that member's first value as its default:
//
//   Command command{.name = "fmt", .summary = "Print a program in its standard form"};
//   Options& options = command.bind(run);
//   command.path("FILE", options.file, "A MIL program").required();
struct Command {
  std::string name;
  std::string summary;
  std::string example;
  std::deque<Flag> flags;
  std::vector<Command> commands;
  std::function<ExitStatus(Console&)> run;  // It is empty if this only gathers `commands`.
  Given* given = nullptr;                   // Unless it is null, give() records each value there.
  std::shared_ptr<std::optional<int64_t>> threads = std::make_shared<std::optional<int64_t>>();

  // Makes the options, which live as long as the command, and has `run` call `work` with them.
  template <class Options>
  Options& bind(ExitStatus (*work)(const Options&, Console&)) {
    const auto options = std::make_shared<Options>();
    run = [options, work](Console& console) { return work(*options, console); };
    return *options;
  }

  Flag& toggle(std::string names, bool& target, std::string help, bool value_if_given = true);
  Flag& text(std::string names, std::string& target, std::string help);
  Flag& texts(std::string names, std::vector<std::string>& target, std::string help);  // Repeats.
  Flag& path(std::string names, std::filesystem::path& target, std::string help);
  // The target may be a std::optional.
  template <class T>
  Flag& integer(std::string names, T& target, Range<int64_t> range, std::string help);
  template <class T>
  Flag& number(std::string names, T& target, Range<double> range, std::string help);
  Flag& custom(
      std::string names, std::string value_name, std::string help,
      std::function<void(const std::string&)> set,
      std::function<JsonValue()> get = [] { return JsonValue(); });

  template <class T>
  Flag& choice(std::string names, T& target, const std::vector<std::pair<std::string, T>>& choices,
               std::string help) {
    std::vector<std::string> words;
    words.reserve(choices.size());
    for (const auto& each : choices) words.push_back(each.first);
    return one_of(
        std::move(names), words, std::move(help),
        [&target, choices](size_t i) { target = choices[i].second; },
        [&target, choices](size_t i) { return target == choices[i].second; });
  }
  Flag& one_of(
      std::string names, const std::vector<std::string>& words, std::string help,
      const std::function<void(size_t)>& pick,
      const std::function<bool(size_t)>& is_picked = [](size_t) { return false; });

  // A switch takes "true" or "false". Throws an Error that names the flag.
  void give(const Flag& flag, const std::string& value) const;
  // A key has no dashes before it, and may have underscores for hyphens. Throws Error.
  [[nodiscard]] const Flag& find(std::string key) const;
  // The names are such keys. Throws Error, also if a required flag is left out.
  void set_by_name(const std::vector<std::pair<std::string, std::string>>& values) const;
  // Runs `work` on the threads that --threads asks for, and words its errors for the user.
  void execute(const std::function<void()>& work) const;
};

// Returns a flag's value as it would be typed.
std::string as_typed(const JsonValue& value);
// Returns "did you mean --steps? Otherwise ", or nothing if no name is near `word`.
std::string suggest(const std::string& word, const std::vector<std::string>& known);

}  // namespace propane::commands
