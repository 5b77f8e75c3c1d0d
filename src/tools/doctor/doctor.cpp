#include "tools/doctor/doctor.h"

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include "base/error.h"
#include "base/temporary_folder.h"
#include "engine/ane/apple_compiler.h"
#include "engine/ane/stall_record.h"
#include "text/private_paths.h"
#include "tools/child_sweep.h"
#include "tools/doctor/parts.h"

namespace propane::tools {
namespace {

constexpr std::array<std::string_view, 6> kVerdictNames = {"ok",      "skipped", "note",
                                                           "differs", "failed",  "crashed"};

JsonValue json_of(const CheckReport& check) {
  return {{"name", check.name},
          {"verdict", name_of(check.outcome.verdict)},
          {"detail", check.outcome.detail},
          {"data", check.outcome.data}};
}

Outcome outcome_of(const ChildAnswer& answer) {
  if (!answer.json)
    return {answer.was_tried ? Verdict::kCrashed : Verdict::kSkipped, answer.trouble};
  const Json& json = *answer.json;
  const auto* verdict = std::ranges::find(kVerdictNames, json["verdict"].string());
  return {static_cast<Verdict>(verdict - kVerdictNames.begin()), json["detail"].string(),
          JsonValue::parse(json["data"].dump())};
}

CheckReport run_check(const Check& check, const EngineUnderTest& tested) {
  CheckReport report{check.name};
  try {
    report.outcome = check.run(tested);
  } catch (const std::exception& error) {
    report.outcome = {Verdict::kFailed, error.what()};
  }
  // Apple's errors quote paths.
  report.outcome.detail = text::without_private_paths(report.outcome.detail);
  return report;
}

// A stall is a finding only of the check that met it.
CheckReport run_unless_resting(const Check& check, const EngineUnderTest& tested) {
  const std::optional<std::string> rest = engine::ane::StallRecord().find_rest();
  if (!rest) return run_check(check, tested);
  return {check.name, {Verdict::kSkipped, text::without_private_paths(*rest)}};
}

std::vector<CheckReport> run_here(const std::vector<Check>& checks) {
  std::vector<CheckReport> reports;
  std::map<int, int> crashes_by_generation;
  for (const Check& check : checks) {
    int& crashes = crashes_by_generation[check.generation];
    if (crashes == kMostCrashes) {
      reports.push_back({check.name, outcome_of(not_tried())});
      continue;
    }
    reports.push_back(run_check(check, {}));
    const Verdict verdict = reports.back().outcome.verdict;
    if (verdict == Verdict::kSkipped) break;  // There is no compiler.
    crashes = verdict == Verdict::kCrashed ? crashes + 1 : 0;
  }
  return reports;
}

PartReport run_part(const Part& part, engine::Route route, const DoctorOptions& options,
                    bool& is_engine_hung) {
  const std::vector<Check> checks = part.checks(options.scope);
  if (part.needs == Part::Needs::kCompiler) return {part.name, part.title, run_here(checks)};
  PartReport report{part.name, part.title};
  const auto arguments = [&](size_t begin, size_t end) -> std::vector<std::string> {
    return {"doctor", "--job",
            fmt::format("{} {} {} {} {:d} {}", part.name, name_of(route), begin, end,
                        options.scope.all, options.scope.folder.string())};
  };
  run_in_children(
      {checks.size(), arguments, options.scope.patience, part.checks_per_child,
       part.needs_engine() ? &is_engine_hung : nullptr},
      [&](const ChildAnswer& answer) {
        report.checks.push_back({checks[report.checks.size()].name, outcome_of(answer)});
      });
  return report;
}

// Returns the user's choice if it works, or else any route that does.
std::optional<engine::Route> working_route(const PartReport& routes, engine::Route preferred) {
  std::optional<engine::Route> found;
  for (size_t i = 0; i < engine::kRoutes.size(); ++i) {
    const Verdict verdict = routes.checks[i].outcome.verdict;
    const bool runs = verdict == Verdict::kOk || verdict == Verdict::kDiffers;
    if (runs && found != preferred) found = engine::kRoutes[i];
  }
  return found;
}

}  // namespace

std::string_view name_of(Verdict verdict) { return kVerdictNames.at(static_cast<size_t>(verdict)); }

int DoctorReport::findings() const {
  int64_t count = 0;
  for (const PartReport& part : parts) {
    count += std::ranges::count_if(part.checks, &CheckReport::is_finding);
  }
  return static_cast<int>(count);
}

JsonValue DoctorReport::json() const {
  JsonValue by_part = JsonValue::object();
  for (const PartReport& part : parts) {
    for (const CheckReport& check : part.checks) by_part[part.name].push_back(json_of(check));
  }
  using Name = std::optional<std::string_view>;
  return {{"machine",
           {{"processor", machine.processor},
            {"architecture", machine.architecture},
            {"os", machine.os},
            {"os_version", machine.os_version},
            {"os_build", machine.os_build}}},
          {"chip", machine.chip != nullptr ? machine.chip->name : Name()},
          {"engine", machine.stand_in ? "stand-in"
                     : route          ? "ane"
                                      : Name()},
          {"route", route ? name_of(*route) : Name()},
          {"findings", findings()},
          {"parts", by_part}};
}

DoctorReport run_doctor(DoctorOptions options) {
  const engine::Route preferred = engine::default_route();
  DoctorReport report{.machine = engine::describe_machine()};
  const std::optional<engine::PanicRisk> risk = engine::find_panic_risk(report.machine);
  report.spared_engine =
      risk && risk->is_reported && std::ranges::none_of(doctor_parts(), [&](const Part& part) {
        return part.needs_engine() && std::ranges::count(options.parts, part.name) > 0;
      });
  options.scope.chip = report.machine.chip;
  std::optional<TemporaryFolder> folder;
  if (report.machine.chip != nullptr) options.scope.folder = folder.emplace().path();
  const auto is_wanted = [&](const Part& part) {
    return options.parts.empty() || std::ranges::count(options.parts, part.name) > 0;
  };
  const bool needs_route = std::ranges::any_of(doctor_parts(), [&](const Part& part) {
    return part.needs == Part::Needs::kRoute && is_wanted(part);
  });
  bool is_engine_hung = false;
  for (const Part& part : doctor_parts()) {
    const bool wanted = is_wanted(part) || (part.name == kRoutesPart && needs_route);
    if (!wanted || (part.needs == Part::Needs::kCompiler && !engine::has_apple_compiler()) ||
        (part.needs == Part::Needs::kChip &&
         (report.machine.chip == nullptr || report.spared_engine)) ||
        (part.needs == Part::Needs::kRoute && !report.route)) {
      continue;
    }
    report.parts.push_back(
        run_part(part, report.route.value_or(preferred), options, is_engine_hung));
    if (part.name == kRoutesPart) report.route = working_route(report.parts.back(), preferred);
    options.on_part(report.parts.back());
  }
  return report;
}

void run_doctor_job(const std::string& job) {
  std::string part_name, route_name;
  size_t begin = 0, end = 0;
  Scope scope{.chip = engine::describe_machine().chip};
  std::istringstream words(job);
  words >> part_name >> route_name >> begin >> end >> scope.all >> std::ws;
  if (std::string folder; std::getline(words, folder)) scope.folder = folder;
  const auto part = std::ranges::find(doctor_parts(), part_name, &Part::name);
  const auto* route = std::ranges::find(engine::kRoutes, route_name,
                                        [](engine::Route any) { return name_of(any); });
  const bool is_known = part != doctor_parts().end() && route != engine::kRoutes.end() &&
                        (part->needs == Part::Needs::kNothing ||
                         (scope.chip != nullptr && is_directory(scope.folder)));
  const std::vector<Check> checks = is_known ? part->checks(scope) : std::vector<Check>();
  if (begin >= end || end > checks.size()) {
    throw Error("--job: '{}' is no job; the doctor gives this flag to itself, so leave it out",
                job);
  }
  const EngineUnderTest tested{*route, scope.chip};
  const auto run = part->needs_engine() ? run_unless_resting : run_check;
  for (size_t i = begin; i < end; ++i) answer_parent(json_of(run(checks[i], tested)));
  engine::await_compiler();
}

}  // namespace propane::tools
