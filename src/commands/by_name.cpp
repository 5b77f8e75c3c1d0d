#include "commands/by_name.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace propane::commands {
namespace {

const Flag& find_flag(const Command& command, std::string name) {
  std::ranges::replace(name, '_', '-');
  std::vector<std::string> known;
  for (const Flag& flag : command.flags) {
    for (const std::string& dashed : names_of(flag)) {
      if (known.emplace_back(dashed.substr(2)) == name) return flag;
    }
  }
  throw Error("{}: is not an option of {}; {}see `propane {} --help`", name, command.name,
              suggest(name, known), command.name);
}

void set_flag(const Flag& flag, const std::vector<std::string>& values) {
  if (values.empty() && flag.is_required) throw Error("is required; add it to the options");
  const bool is_switch = flag.value_name.empty();
  for (const std::string& value : values) {
    if (value.find('\0') != std::string::npos) throw Error("holds a zero byte; remove it");
    if (!is_switch) {
      flag.set(value);
    } else if (value != "true" && value != "false") {
      throw Error("'{}' is not allowed; give true or false", value);
    }
  }
  if (is_switch && !values.empty() && values.back() == "true") flag.set("");
}

}  // namespace

void set_by_name(const Command& command,
                 const std::vector<std::pair<std::string, std::string>>& values) {
  std::map<const Flag*, std::vector<std::string>> given;
  for (const auto& [name, value] : values) given[&find_flag(command, name)].push_back(value);
  for (const Flag& flag : command.flags) {
    try {
      set_flag(flag, given[&flag]);
    } catch (const Error& error) {
      throw Error("{}: {}", names_of(flag).front(), error.what());
    }
  }
}

}  // namespace propane::commands
