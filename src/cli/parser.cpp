#include "cli/parser.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "cli/config_file.h"

namespace propane::cli {
namespace {

using commands::Command;
using commands::Flag;
using Words = std::vector<std::string>;

// CLI11 takes whatever follows a flag as its value, so that with an empty shell variable,
// `--out $DIR --resume` would start a run in a folder named "--resume".
void refuse_swallowed_flag(const CLI::App& app, const Flag& flag, const Words& words,
                           const std::string& value) {
  if (!value.starts_with('-') ||
      app.get_option_no_throw(value.substr(0, value.find('='))) == nullptr)
    return;
  for (const std::string& name : flag.spellings()) {
    if (std::ranges::search(words, Words{name, value}).empty()) continue;
    throw Error("{0}: has no value, since {1} is a flag; give one, or if that is it, write {0}={1}",
                name, value);
  }
}

// CLI11 checks values once it has read the whole command line, and before it misses any flag.
void read_flags(const std::string& file, const Command& command, CLI::App& app) {
  if (file.empty()) throw Error("--config: is empty; give a path");
  const auto option = [&](const Flag& flag) { return app.get_option(flag.spellings().front()); };
  const auto is_given = [&](const Flag& flag) { return option(flag)->count() > 0; };
  for (const Flag* flag : apply_config_file(file, command, is_given))
    option(*flag)->required(false);
}

void declare(const Command& command, CLI::App& app, const Words& words) {
  app.allow_extras();  // They are refused afterwards, with the nearest name.
  app.require_subcommand(0, 1);
  app.footer(command.example.empty() ? "" : "Example:\n  " + command.example);
  for (const Flag& flag : command.flags) {
    CLI::Option* option = flag.is_switch() ? app.add_flag(flag.names)->disable_flag_override()
                                           : app.add_option(flag.names)->type_name(flag.value_name);
    option->description(flag.default_text.empty()
                            ? flag.help
                            : fmt::format("{} (default: {})", flag.help, flag.default_text));
    // Each value is set in turn, so the last one holds.
    option->required(flag.is_required)->take_all()->check([&](const std::string& value) {
      refuse_swallowed_flag(app, flag, words, value);
      command.give(flag, flag.is_switch() ? "true" : value);
      if (flag.names_flags) read_flags(value, command, app);
      return std::string();
    });
    if (!option->get_positional()) continue;
    option->type_name("");
    if (flag.repeats) option->expected(1, -1)->allow_extra_args();
  }
  for (const Command& child : command.commands) {
    declare(child, *app.add_subcommand(child.name, child.summary), words);
  }
}

const Command* find_command(const Command& parent, const std::string& name) {
  const auto found = std::ranges::find(parent.commands, name, &Command::name);
  return found == parent.commands.end() ? nullptr : &*found;
}

// Turns the command `help` into --help. After `--name=`, CLI11 would take the next word.
Words respell(const Command& root, std::span<const char* const> arguments) {
  Words words;
  const Command* command = &root;
  bool wants_help = false;
  for (const std::string word : arguments) {
    if (word == "help" && !command->commands.empty()) {
      wants_help = true;
    } else if (word.starts_with("--") && word.find('=') == word.size() - 1) {
      words.insert(words.end(), {word.substr(0, word.size() - 1), ""});
    } else {
      if (const Command* child = find_command(*command, word)) command = child;
      words.push_back(word);
    }
  }
  if (wants_help) words.emplace_back("--help");
  return words;
}

Words command_names(const Command& command) {
  Words names(command.commands.size());
  std::ranges::transform(command.commands, names.begin(), &Command::name);
  return names;
}

[[noreturn]] void refuse_word(const Command& command, const std::string& line,
                              const std::string& word) {
  if (word.starts_with('-')) {
    const std::string name = word.substr(0, word.find('='));
    Words known;
    for (const Flag& flag : command.flags)
      std::ranges::move(flag.spellings(), std::back_inserter(known));
    throw Error("{0}: is not a flag of `{1}`; {2}see `{1} --help`", name, line,
                commands::suggest(name, known));
  }
  if (!command.run) {
    throw Error("{0}: is not a command of `{1}`; {2}see `{1} --help`", word, line,
                commands::suggest(word, command_names(command)));
  }
  throw Error(
      "{}: is not an argument of `{}`; put a value that has spaces in quotes, and give a switch no "
      "value",
      word, line);
}

}  // namespace

const Command* parse(const Command& root, int argc, const char* const* argv) {
  const Words words = respell(root, {argv + 1, argv + argc});
  CLI::App top(root.summary, root.name);
  top.set_version_flag("--version", "propane " PROPANE_VERSION);
  declare(root, top, words);
  // The complaint waits, because a flag is often missing only for having been misspelt.
  std::string complaint;
  try {
    top.parse(Words(words.rbegin(), words.rend()));  // It reads from the back.
  } catch (const CLI::Success& request) {
    top.exit(request);
    return nullptr;
  } catch (const CLI::ParseError& error) {
    complaint = error.what();
  }

  const Command* command = &root;
  const CLI::App* app = &top;
  std::string line = root.name;
  while (true) {
    for (const std::string& word : app->remaining()) {
      if (word != "--") refuse_word(*command, line, word);
    }
    if (app->get_subcommands().empty()) break;
    app = app->get_subcommands().front();
    command = find_command(*command, app->get_name());
    line += " " + command->name;
  }
  if (!command->run)
    complaint =
        fmt::format("`{}` needs a command ({})", line, fmt::join(command_names(*command), ", "));
  if (!complaint.empty()) throw Error("{}; see `{} --help`", complaint, line);
  return command;
}

}  // namespace propane::cli
