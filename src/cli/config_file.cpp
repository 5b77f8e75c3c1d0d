#include "cli/config_file.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/text_input.h"

namespace propane::cli {
namespace {

using commands::Command;
using commands::Flag;

// Before version 2.4, CLI11 ends a string at a # or a line end, and leaves its escapes as they are.
// It also knows no comment after a heading, and few arrays of several lines.
void check_was_read_whole(const CLI::ConfigItem& item, const std::string& key) {
  if (CLI11_VERSION_MAJOR * 100 + CLI11_VERSION_MINOR >= 204) return;
  const auto refuse_if = [&](bool is_misread, const char* what, const std::string& remedy) {
    if (is_misread)
      throw Error("{}: CLI11 " CLI11_VERSION " cannot read {}; {}", key, what, remedy);
  };
  refuse_if(item.name.starts_with('['), "a comment after a heading", "give it a line of its own");
  for (const std::string& input : item.inputs) {
    refuse_if(
        input == "[" || (item.inputs.size() > 1 && input.find_first_of("#]") != std::string::npos),
        "this array", "write it on one line");
    refuse_if(input.find_first_of("\"'") == 0 || input.find('\\') != std::string::npos,
              "a string with a #, a backslash, a line end or a quote at its start",
              fmt::format("give --{} on the command line", key));
  }
}

std::string value_of(const CLI::ConfigItem& item, const Flag& flag) {
  if (item.inputs.size() > 1 && !flag.is_list) {
    throw Error("{}: has several values; give it once, with any text in quotes", item.name);
  }
  return fmt::to_string(fmt::join(item.inputs, ","));
}

}  // namespace

std::vector<const Flag*> apply_config_file(
    const std::filesystem::path& file, const Command& command,
    const std::function<bool(const Flag&)>& is_on_command_line) {
  const auto is_settled = [&](const Flag& flag) {
    return std::ranges::any_of(command.flags, [&](const Flag& other) {
      return (&other == &flag || other.rival == flag.key() || flag.rival == other.key()) &&
             is_on_command_line(other);
    });
  };
  std::string lines = read_text(file);
  unify_line_ends(lines);
  std::istringstream text(lines);
  std::vector<const Flag*> given;
  std::set<const Flag*> seen;
  try {
    for (const CLI::ConfigItem& item : CLI::ConfigTOML().from_config(text)) {
      if (item.name == "++" || item.name == "--") continue;  // These open and close a table.
      const bool is_own_table = item.parents == std::vector{command.name};
      if (item.name.starts_with('[')) check_was_read_whole(item, item.name);
      const Flag& flag = command.find(is_own_table ? item.name : item.fullname());
      if (flag.names_flags) throw Error("{}: one file cannot name another; remove it", item.name);
      if (!seen.insert(&flag).second) throw Error("{}: is there twice; remove one", item.name);
      if (is_settled(flag)) continue;
      check_was_read_whole(item, flag.key());
      command.give(flag, value_of(item, flag));
      given.push_back(&flag);
    }
  } catch (const Error& error) {
    throw Error("{}: {}", file.string(), error.what());
  } catch (const std::logic_error& error) {  // Later versions of CLI11 throw this for a bad escape.
    throw Error("{}: is not TOML ({}); correct it", file.string(), error.what());
  }
  return given;
}

}  // namespace propane::cli
