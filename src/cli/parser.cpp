#include "cli/parser.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/error.h"

namespace propane::cli {
namespace {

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
    if (flag.repeats && option->get_positional()) option->expected(1, -1)->allow_extra_args();
  }
  for (const Command& child : command.commands) {
    declare(child, *app.add_subcommand(child.name, child.summary));
  }
}

[[noreturn]] void refuse_word(const Command& command, const std::string& line, std::string word) {
  const bool is_flag = word.starts_with('-');
  std::vector<std::string> known;
  if (is_flag) {
    word = word.substr(0, word.find('='));
    for (const Flag& flag : command.flags) {
      for (const std::string& name : names_of(flag)) known.push_back(name);
    }
  } else {
    for (const Command& child : command.commands) known.push_back(child.name);
  }
  const std::string hint = flags::suggest(word, known);
  const std::string_view kind = is_flag ? "a flag" : known.empty() ? "an argument" : "a command";
  throw Error("{}: is not {} of `{}`; {}see `{} --help`", word, kind, line, hint, line);
}

void set_flags(const Command& command, const CLI::App& app, const std::string& line) {
  for (const Flag& flag : command.flags) {
    const std::string name = names_of(flag).front();
    const std::vector<std::string>& values = app.get_option(name)->results();
    if (values.empty() && flag.is_required) {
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
  declare(root, top);
  try {
    top.parse(argc, argv);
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
      if (word != "--") refuse_word(*command, line, word);
    }
    if (app->get_subcommands().empty()) break;
    app = app->get_subcommands().front();
    command = &*std::find_if(command->commands.begin(), command->commands.end(),
                             [&](const Command& child) { return child.name == app->get_name(); });
    line += " " + command->name;
  }
  if (!command->run) {
    std::vector<std::string> names;
    names.reserve(command->commands.size());
    for (const Command& child : command->commands) names.push_back(child.name);
    throw Error("`{}` needs a command ({}); see `{} --help`", line, fmt::join(names, ", "), line);
  }
  set_flags(*command, *app, line);
  return command;
}

}  // namespace propane::cli
