#include "commands/cost_text.h"

#include <fmt/format.h>

namespace propane::commands {

JsonValue json_of(const target::Cost& cost) {
  return {{"predicted_ms", cost.predicted_ms},
          {"bound", name_of(cost.bound)},
          {"dispatch_ms", cost.dispatch_ms},
          {"bandwidth_ms", cost.bandwidth_ms},
          {"compute_ms", cost.compute_ms},
          {"flops", cost.flops},
          {"bytes", cost.bytes}};
}

std::string describe_rates(const target::Chip& chip) {
  const std::string_view relative = target::timed_relative(chip);
  if (relative == chip.name) return std::string(chip.name);
  return fmt::format("{} (at the rates of {})", chip.name, relative);
}

std::string with_prefix(double amount, std::string_view unit) {
  constexpr std::string_view kPrefixes[] = {"", "k", "M", "G", "T", "P"};
  size_t prefix = 0;
  for (; amount >= 999.5 && prefix + 1 < std::size(kPrefixes); ++prefix) amount /= 1000;
  return fmt::format("{:.3g} {}{}", amount, kPrefixes[prefix], unit);
}

}  // namespace propane::commands
