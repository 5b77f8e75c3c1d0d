// What the doctor checks.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/doctor/doctor.h"

namespace propane::tools {

struct EngineUnderTest {
  engine::Route route;
  const target::Chip* chip;  // It is null where there is no engine.
};

struct Check {
  std::string name;
  std::function<Outcome(const EngineUnderTest&)> run;  // Whatever it throws is a failure.
};

struct Part {
  enum class Needs { kNothing, kChip, kRoute };

  std::string name;
  std::string title;
  Needs needs;
  std::vector<Check> (*checks)();
};

inline constexpr std::string_view kRoutesPart = "routes";  // Its checks follow engine::kRoutes.

const std::vector<Part>& doctor_parts();

std::vector<Check> cpu_checks();

}  // namespace propane::tools
