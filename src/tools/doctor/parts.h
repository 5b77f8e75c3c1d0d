// What the doctor checks.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/child_sweep.h"
#include "tools/doctor/doctor.h"

namespace propane::tools {

struct EngineUnderTest {
  engine::Route route;
  const target::Chip* chip;  // It is null where there is no engine.

  // The system forgets what it compiles.
  [[nodiscard]] std::unique_ptr<engine::Engine> driver() const;
};

struct Check {
  std::string name;
  std::function<Outcome(const EngineUnderTest&)> run;  // Whatever it throws is a failure.
  int generation = 0;                                  // Apple's compiler builds for this one.
};

struct Part {
  // A part that needs only Apple's compiler starts a process for each check itself.
  enum class Needs { kNothing, kCompiler, kChip, kRoute };

  std::string name;
  std::string title;
  Needs needs;
  std::vector<Check> (*checks)(const Scope&);
  size_t checks_per_child = kTasksPerChild;

  [[nodiscard]] bool needs_engine() const {
    return needs == Needs::kChip || needs == Needs::kRoute;
  }
};

inline constexpr std::string_view kRoutesPart = "routes";  // Its checks follow engine::kRoutes.
inline constexpr std::string_view kLayersPart = "layers";  // Each of its checks is worth showing.

const std::vector<Part>& doctor_parts();

std::vector<Check> cpu_checks(const Scope& scope);
std::vector<Check> compiler_checks(const Scope& scope);
std::vector<Check> plan_checks(const Scope& scope);
std::vector<Check> workload_checks(const Scope& scope);
std::vector<Check> dispatch_checks(const Scope& scope);
std::vector<Check> layer_checks(const Scope& scope);

// Returns the text of y = x * factor, on one small tensor.
std::string scaling_program(float factor);

}  // namespace propane::tools
