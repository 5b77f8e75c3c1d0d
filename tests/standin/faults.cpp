#include "standin/faults.h"

#include <regex.h>

#include <cstdio>
#include <cstdlib>

namespace standin {

std::string setting(std::string_view name) {
  const char* value = std::getenv(("ANE_STANDIN_" + std::string(name)).c_str());
  return value != nullptr ? value : "";
}

int64_t number_setting(std::string_view name, int64_t otherwise) {
  const std::string value = setting(name);
  return value.empty() ? otherwise : std::stoll(value);
}

bool setting_matches(std::string_view name, const std::string& text) {
  const std::string pattern = setting(name);
  if (pattern.empty()) return false;
  regex_t compiled;
  if (regcomp(&compiled, pattern.c_str(), REG_EXTENDED | REG_NOSUB) != 0) {
    std::fprintf(stderr, "stand-in: '%s' is not a regular expression\n", pattern.c_str());
    std::abort();
  }
  const bool found = regexec(&compiled, text.c_str(), 0, nullptr, 0) == 0;
  regfree(&compiled);
  return found;
}

}  // namespace standin
