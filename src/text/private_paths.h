// Keeps the user's folders, which hold their name, out of what they may share.
#pragma once

#include <string>
#include <string_view>

namespace propane::text {

// Cuts each absolute path in a message down to its last part, as in ".../book.txt". The paths of
// the system's libraries stay whole.
std::string without_private_paths(std::string_view message);

// Does the same for a flag's value, which counts as one path if it starts with a slash, and
// otherwise stays as it is.
std::string without_private_path(std::string_view value);

}  // namespace propane::text
