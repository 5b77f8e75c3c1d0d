#include "target/chip.h"

#include <algorithm>
#include <string>

#include "base/error.h"

namespace propane::target {
namespace {

// The limits are from sbryngelson/ane-guide; M3's were also measured by 0xCopy/ANE. The variants of
// a generation share their limits and differ in speed.
constexpr Chip make_chip(std::string_view name) {
  const int generation = name[1] - '0';
  return {.name = name,
          .max_extent = generation >= 4 ? 65536 : 16384,
          .max_channels = 65536,
          .max_kernel_width = generation >= 3 ? 15 : 13,
          .working_set_bytes = generation >= 5 ? 4'718'592 : 2'097'152,
          .generation = generation,
          .width_slice_overflows = generation <= 2,
          .streams_int8 = generation >= 2,
          .doubles_int8 = generation >= 4,
          .slow_square_weights = generation == 4};
}

constexpr Chip kChips[] = {
    make_chip("m1"),     make_chip("m1-pro"), make_chip("m1-max"), make_chip("m1-ultra"),
    make_chip("m2"),     make_chip("m2-pro"), make_chip("m2-max"), make_chip("m2-ultra"),
    make_chip("m3"),     make_chip("m3-pro"), make_chip("m3-max"), make_chip("m3-ultra"),
    make_chip("m4"),     make_chip("m4-pro"), make_chip("m4-max"), make_chip("m5"),
    make_chip("m5-pro"), make_chip("m5-max"),
};

// "M4 Max", as a Mac reports it, is "m4-max".
char canonical(char c) {
  if (c == ' ' || c == '_') return '-';
  return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

}  // namespace

std::span<const Chip> chips() { return kChips; }

const Chip& find_chip(std::string_view name) {
  std::string names;
  for (const Chip& chip : kChips) {
    if (std::ranges::equal(name, chip.name, {}, canonical)) return chip;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", chip.name);
  }
  throw Error("there is no chip '{}'; choose one of {}", name, names);
}

}  // namespace propane::target
