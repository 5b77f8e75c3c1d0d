#include "cli/parser.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"

namespace propane::cli {
namespace {

using Words = std::vector<std::string>;

// CLI11 is not told what is required, and so would put every positional in brackets.
class HelpFormatter : public CLI::Formatter {
 public:
  std::string make_option_usage(const CLI::Option* option) const override {
    const std::string usage = Formatter::make_option_usage(option);
    const bool required = option->get_description().ends_with("(required)");
    return required && usage.starts_with('[') ? usage.substr(1, usage.size() - 2) : usage;
  }
};

// Mistakes are left for parse() to find: it can word them better than CLI11.
void declare(const Command& command, CLI::App& app) {
  app.allow_extras();
  app.require_subcommand(0, 1);
  app.footer(command.example.empty() ? "" : "Example:\n  " + command.example);
  for (const Flag& flag : command.flags) {
    if (flag.value_name.empty()) {
      app.add_flag(flag.names)->description(flag.help)->disable_flag_override();
      continue;
    }
    std::string help = flag.help;
    if (flag.is_required) help += " (required)";
    if (!flag.default_text.empty()) help += fmt::format(" (default: {})", flag.default_text);
    CLI::Option* option =
        app.add_option(flag.names)->description(help)->type_name(flag.value_name)->take_all();
    if (!option->get_positional()) continue;
    option->type_name("");
    if (flag.repeats) option->expected(1, -1)->allow_extra_args();
  }
  for (const Command& child : command.commands) {
    declare(child, *app.add_subcommand(child.name, child.summary));
  }
}

const Command* find_command(const Command& parent, const std::string& name) {
  const auto found = std::ranges::find(parent.commands, name, &Command::name);
  return found == parent.commands.end() ? nullptr : &*found;
}

// `word` is "--name" or "--name=value".
const Flag* find_flag(const Command& command, const std::string& word) {
  if (!word.starts_with('-')) return nullptr;
  for (const Flag& flag : command.flags) {
    if (std::ranges::count(names_of(flag), word.substr(0, word.find('='))) > 0) return &flag;
  }
  return nullptr;
}

// "hf, gguf, llama2c", or empty if the flag is not a choice.
std::string choices_of(const Flag& flag) {
  if (flag.value_name.find('|') == std::string::npos) return "";
  std::string list;
  for (const char letter : flag.value_name) list += letter == '|' ? ", " : std::string(1, letter);
  return list;
}

// CLI11 takes whatever follows a flag as its value, so that with an empty shell variable,
// `--out $DIR --resume` would start a run in a folder named "--resume".
void check_value(const Command& command, const std::string& name, const char* value) {
  if (value == nullptr) throw Error("{}: has no value; give one after it", name);
  if (find_flag(command, value) == nullptr) return;
  throw Error("{0}: has no value, since {1} is a flag; give one, or if that is it, write {0}={1}",
              name, value);
}

// The command line as CLI11 should see it.
Words read_words(const Command& root, int argc, const char* const* argv) {
  Words words;
  const Command* command = &root;
  bool wants_help = false;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    if (word == "--") {
      words.insert(words.end(), argv + i, argv + argc);
      break;
    }
    const Flag* flag = find_flag(*command, word);
    const bool takes_value = flag != nullptr && !flag->value_name.empty();
    const size_t equals = word.find('=');
    if (word == "help" && !command->commands.empty()) {
      wants_help = true;
    } else if (takes_value && equals == word.size() - 1) {
      words.insert(words.end(), {word.substr(0, equals), ""});  // Or it would take the next word.
    } else if (takes_value && equals == std::string::npos) {
      check_value(*command, word, argv[i + 1]);
      words.insert(words.end(), {word, argv[++i]});
    } else {
      if (const Command* child = find_command(*command, word)) command = child;
      words.push_back(word);
    }
  }
  if (wants_help) words.emplace_back("--help");
  return words;
}

[[noreturn]] void refuse_no_command(const Command& command, const std::string& line,
                                    std::string_view where) {
  Words names;
  names.reserve(command.commands.size());
  for (const Command& child : command.commands) names.push_back(child.name);
  throw Error("`{0}` needs a command ({1}){2}; see `{0} --help`", line, fmt::join(names, ", "),
              where);
}

// For a word that nothing asked for, from the words before it.
std::string guess_cause(const Command& command, const Words& words, const std::string& word) {
  for (size_t i = 1; i < words.size(); ++i) {
    if (words[i] != word) continue;
    const Flag* before = find_flag(command, words[i - 1]);
    if (before != nullptr && before->value_name.empty()) {
      return fmt::format("{} takes no value. Otherwise ", words[i - 1]);
    }
    if (before != nullptr || i < 2) continue;
    const Flag* owner = find_flag(command, words[i - 2]);
    if (owner != nullptr && (owner->value_name == "TEXT" || owner->value_name == "PATH")) {
      return fmt::format("if it is part of {}, put that in quotes. Otherwise ", words[i - 2]);
    }
  }
  return "";
}

[[noreturn]] void refuse_word(const Command& command, const std::string& line, const Words& words,
                              std::string word) {
  const bool is_flag = word.starts_with('-');
  Words known;
  if (is_flag) {
    word = word.substr(0, word.find('='));
    if (!command.run) refuse_no_command(command, line, " before " + word);
    for (const Flag& flag : command.flags) {
      for (const std::string& name : names_of(flag)) known.push_back(name);
    }
  } else {
    for (const Command& child : command.commands) known.push_back(child.name);
  }
  const std::string hint =
      known.empty() ? guess_cause(command, words, word) : flags::suggest(word, known);
  const std::string_view kind = is_flag ? "a flag" : known.empty() ? "an argument" : "a command";
  throw Error("{}: is not {} of `{}`; {}see `{} --help`", word, kind, line, hint, line);
}

void set_flags(const Command& command, const CLI::App& app, const std::string& line) {
  for (const Flag& flag : command.flags) {
    const std::string name = names_of(flag).front();
    const std::vector<std::string>& values = app.get_option(name)->results();
    if (values.empty() && flag.is_required) {
      const std::string choices = choices_of(flag);
      if (!choices.empty()) throw Error("{}: is required; choose from {}", name, choices);
      throw Error("{}: is required; see `{} --help`", name, line);
    }
    // As in most programs, the last value of a flag that does not repeat is the one that holds.
    for (const std::string& value : values) {
      try {
        flag.set(value);
      } catch (const Error& error) {
        throw Error("{}: {}", name, error.what());
      }
    }
  }
}

}  // namespace

const Command* parse(const Command& root, int argc, const char* const* argv) {
  CLI::App top(root.summary, root.name);
  top.set_version_flag("--version", "propane " PROPANE_VERSION);
  top.formatter(std::make_shared<HelpFormatter>());
  declare(root, top);
  const Words words = read_words(root, argc, argv);
  try {
    top.parse(Words(words.rbegin(), words.rend()));  // It reads from the back.
  } catch (const CLI::Success& request) {
    top.exit(request);
    return nullptr;
  } catch (const CLI::ParseError& error) {
    throw Error("{}; add --help to see the flags", error.what());
  }

  const Command* command = &root;
  const CLI::App* app = &top;
  std::string line = root.name;
  while (true) {
    for (const std::string& word : app->remaining()) {
      if (word != "--") refuse_word(*command, line, words, word);
    }
    if (app->get_subcommands().empty()) break;
    app = app->get_subcommands().front();
    command = find_command(*command, app->get_name());
    line += " " + command->name;
  }
  if (!command->run) refuse_no_command(*command, line, "");
  set_flags(*command, *app, line);
  return command;
}

}  // namespace propane::cli
