// Timing an action by the steady clock.
#pragma once

#include <chrono>

namespace propane::tools {

template <class Action>
double ms_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

}  // namespace propane::tools
