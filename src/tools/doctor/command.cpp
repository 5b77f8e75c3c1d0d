// propane doctor
#include "tools/doctor/doctor.h"

#include <fmt/format.h>

#include <algorithm>

#include "commands/commands.h"
#include "tools/doctor/parts.h"

namespace propane::tools {
namespace {

using commands::Command;
using commands::Console;
using commands::print_result;

struct Flags {
  DoctorOptions doctor;
  int64_t timeout_s = doctor.scope.patience.count();
  bool verbose = false;
  std::string job;
};

constexpr size_t kShortPart = 5;  // A part with more checks lists only those that did not pass.

void print_machine(const engine::Machine& machine) {
  print_result(fmt::format("{} ({}), {} {} ({})\n", machine.processor, machine.architecture,
                           machine.os, machine.os_version, machine.os_build));
  if (machine.stand_in) {
    print_result("The engine is the stand-in for tests: nothing below is about Apple hardware.\n");
  } else if (machine.chip != nullptr) {
    print_result(fmt::format("Its Neural Engine is taken for --chip {}.\n", machine.chip->name));
  }
}

void print_part(const PartReport& part, bool verbose) {
  std::vector<CheckReport> shown = part.checks;
  const size_t passed = verbose || part.name == kLayersPart || shown.size() <= kShortPart
                            ? 0
                            : std::erase_if(shown, [](const CheckReport& check) {
                                return check.outcome.verdict == Verdict::kOk;
                              });
  size_t width = 10;
  for (const CheckReport& check : shown) width = std::max(width, check.name.size());
  print_result(fmt::format("\n{}\n", part.title));
  if (passed > 0) print_result(fmt::format("  {:9}{} of {}\n", "ok", passed, part.checks.size()));
  for (const auto& [name, outcome] : shown) {
    print_result(
        fmt::format("  {:9}{:{}}  {}\n", name_of(outcome.verdict), name, width, outcome.detail));
  }
}

std::string conclusion(const DoctorReport& report) {
  const int findings = report.findings();
  std::string text = findings == 0 ? "No findings"
                                   : fmt::format("{} finding{}", findings, findings > 1 ? "s" : "");
  text += report.machine.stand_in ? ", on the stand-in.\n" : ".\n";
  const bool tried_routes = std::ranges::count(report.parts, kRoutesPart, &PartReport::name) > 0;
  if (report.spared_engine) {
    text +=
        "The Neural Engine was left alone. To check it all the same, name its parts with --part.\n";
  } else if (!report.route && (tried_routes || report.machine.chip == nullptr)) {
    text += report.machine.chip != nullptr ? "The Neural Engine cannot be used"
                                           : "There is no Neural Engine here";
    text += ": --device cpu trains on the CPU, and --device emu on an emulated engine.\n";
  } else if (report.route && *report.route != engine::default_route()) {
    text += fmt::format("To use the route that works, set PROPANE_ANE_ROUTE={}\n",
                        name_of(*report.route));
  }
  if (!report.machine.stand_in && (findings > 0 || report.route)) {
    text += "Please attach the output of `propane doctor --json` to a bug report.\n";
  }
  return text;
}

commands::ExitStatus run(const Flags& flags, Console& console) {
  if (!flags.job.empty()) {
    run_doctor_job(flags.job);
    return commands::kDone;
  }
  DoctorOptions options = flags.doctor;
  options.scope.patience = std::chrono::seconds(flags.timeout_s);
  options.on_part = [&](const PartReport& part) {
    if (console.wants_json) {
      console.print(fmt::format("{}: {} checked", part.name, part.checks.size()));
    } else {
      print_part(part, flags.verbose);
    }
  };
  if (!console.wants_json) print_machine(engine::describe_machine());
  if (const auto risk = engine::find_panic_risk(engine::describe_machine()))
    console.notifier()(risk->warning);
  const DoctorReport report = run_doctor(options);
  JsonValue json = report.json();
  json["version"] = PROPANE_VERSION;
  return console.finish(json, "\n" + conclusion(report),
                        report.findings() > 0 ? commands::kFindings : commands::kDone);
}

}  // namespace

Command doctor_command() {
  Command command{.name = "doctor",
                  .summary = "Check this machine's CPU path and Neural Engine",
                  .example = "propane doctor --json > doctor.json"};
  Flags& flags = command.bind(run);
  std::vector<std::string> parts;
  for (const Part& part : doctor_parts()) parts.push_back(part.name);
  command
      .one_of("--part", parts, "Run only this part, and what it needs; may be repeated",
              [&flags, parts](size_t i) { flags.doctor.parts.push_back(parts[i]); })
      .repeats = true;
  command.toggle("--all", flags.doctor.scope.all, "Give every family every kind of work");
  command.custom("--chip", "CHIP", "Have Apple's compiler build only for this chip's generation",
                 [&flags](const std::string& name) {
                   flags.doctor.scope.generation = target::find_chip(name).generation;
                 });
  command.integer("--timeout", flags.timeout_s, {1, 86400}, "Seconds that one check may take");
  command.toggle("--verbose", flags.verbose, "List the checks that pass, too");
  command.text("--job", flags.job, "For the doctor's own child processes");
  return command;
}

}  // namespace propane::tools
