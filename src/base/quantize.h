// How much of a frozen model's arithmetic is in int8.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace propane {

enum class Quantize {
  kNone,
  kW8,    // The projections' weights are int8, with a scale for each output channel.
  kW8A8,  // The projections' inputs are int8 too.
};

inline constexpr std::array<std::string_view, 3> kQuantizeNames = {"none", "w8", "w8a8"};

constexpr std::string_view name_of(Quantize mode) {
  return kQuantizeNames[static_cast<size_t>(mode)];
}

}  // namespace propane
