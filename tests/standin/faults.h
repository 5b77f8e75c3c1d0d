// The faults that the stand-in injects, each chosen by an environment variable. CONTRIBUTING.md
// lists them. They are read at each call, so a test can change them as it goes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace standin {

// The value of $ANE_STANDIN_<name>; empty if it is not set.
std::string setting(std::string_view name);
int64_t number_setting(std::string_view name, int64_t otherwise = 0);
// Whether it is set to a POSIX extended regular expression that occurs in `text`.
bool setting_matches(std::string_view name, const std::string& text);

}  // namespace standin
