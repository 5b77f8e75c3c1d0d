// How far a word is from the one that may have been meant.
#pragma once

#include <cstddef>
#include <string_view>

namespace propane {

// Counts the fewest insertions, deletions and replacements of a byte that turn `a` into `b`.
size_t edit_distance(std::string_view a, std::string_view b);

}  // namespace propane
