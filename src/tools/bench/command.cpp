// `propane bench`, and those of its commands that are sweeps.
#include "tools/bench/command.h"

#include <fmt/format.h>

#include "tools/bench/sweeps.h"

namespace propane::tools::bench {
namespace {

struct SweepFlags : BenchFlags {
  const Sweep* sweep = nullptr;
  commands::Given given;
  int64_t timeout_s = SweepOptions().patience.count();
  std::string job;
};

ExitStatus run(const SweepFlags& flags, Console& console) {
  const Sweep& sweep = *flags.sweep;
  const device::Device device =
      commands::open_device(flags.device, flags.job.empty() ? console.notifier() : ignore_notice);
  SweepOptions options{.small = flags.small,
                       .runs = flags.runs,
                       .patience = std::chrono::seconds(flags.timeout_s),
                       .job_arguments = {"bench", std::string(sweep.name)}};
  if (!flags.job.empty()) {
    run_sweep_job(sweep, subject_of(device, device.backend()), options, flags.job);
    return commands::kDone;
  }
  commands::Given given = flags.given;
  // A child must not settle on another device than the one in the report.
  given["device"] =
      device.backend() == device::Backend::kStandIn ? "ane" : name_of(device.backend());
  for (const auto& [key, value] : given)
    options.job_arguments.push_back(fmt::format("--{}={}", key, value));
  options.job_arguments.emplace_back("--job");
  options.on_progress = [&](int64_t done, int64_t total) {
    console.progress("program", done, total, "");
  };
  return print_report(run_sweep(sweep, subject_of(device, device.backend()), options), console);
}

Command sweep_command(const Sweep& sweep) {
  Command command{.name = std::string(sweep.name),
                  .summary = std::string(sweep.title),
                  .example = fmt::format("propane bench {} --json", sweep.name)};
  SweepFlags& flags = command.bind(run);
  add_bench_flags(command, flags);
  flags.sweep = &sweep;
  command.given = &flags.given;
  command.integer("--timeout", flags.timeout_s, {1, 86400}, "Seconds that one row may take");
  command.text("--job", flags.job, "For the benchmark's own child processes");
  return command;
}

}  // namespace

void add_bench_flags(Command& command, BenchFlags& flags) {
  add_hardware(command, flags.device);
  command.integer("--runs", flags.runs, {1, 1'000'000},
                  "Timed runs, whose median is shown (default: chosen for the device)");
  command.toggle("--small", flags.small, "Tiny sizes, to see that it works");
}

Subject subject_of(const device::Device& device, device::Backend backend) {
  return {backend, device.describe(backend), device.target().chip,
          backend == device::Backend::kCpu ? nullptr : device.engine(),
          device.request({}).precision};
}

ExitStatus print_report(const Report& report, Console& console) {
  JsonValue json = report.json();
  json["version"] = PROPANE_VERSION;
  console.finish(json, report.table());
  if (report.failures() == 0) return commands::kDone;
  console.print(fmt::format("{} of {} rows failed, and have no figures; see `propane doctor`",
                            report.failures(), report.rows.size()));
  return commands::kFailure;
}

Command bench_command() {
  Command command{.name = "bench",
                  .summary = "Measure a device, beside the cost model's prediction",
                  .example = "propane bench train --model stories110m"};
  for (const Sweep& sweep : sweeps()) command.commands.push_back(sweep_command(sweep));
  command.commands.push_back(bench_train_command());
  command.commands.push_back(bench_generate_command());
  return command;
}

}  // namespace propane::tools::bench
