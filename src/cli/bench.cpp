// `propane bench`, and those of its commands that are sweeps.
#include "cli/bench.h"

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "commands/shared_flags.h"
#include "tools/bench/sweeps.h"

namespace propane::cli {
namespace {

namespace bench = tools::bench;

// The other flags of a device are about models.
constexpr std::string_view kSweepFlags[] = {"--device",  "--chip", "--numerics", "--precision",
                                            "--threads", "--runs", "--small",    "--json"};

struct SweepFlags : BenchFlags {
  std::vector<std::string> typed;  // For the child processes.
  int64_t timeout_s = bench::SweepOptions().patience.count();
  std::string job;
};

ExitStatus run(const bench::Sweep& sweep, const SweepFlags& flags) {
  Console console;
  const commands::Device device(flags.device,
                                flags.job.empty() ? console.notifier() : ignore_notice);
  bench::SweepOptions options{.small = flags.small,
                              .runs = flags.runs,
                              .patience = std::chrono::seconds(flags.timeout_s),
                              .job_arguments = {"bench", std::string(sweep.name)}};
  if (!flags.job.empty()) {
    run_sweep_job(sweep, subject_of(device), options, flags.job);
    return kDone;
  }
  std::vector<std::string>& words = options.job_arguments;
  words.insert(words.end(), flags.typed.begin(), flags.typed.end());
  // So that a child cannot settle on another device than the one in the report.
  const std::string kind = device.name() == "stand-in" ? "ane" : device.name();
  words.insert(words.end(), {"--device", kind, "--job"});
  options.on_progress = [&](int64_t done, int64_t total) {
    console.progress("program", done, total, "");
  };
  const bench::Report report = run_sweep(sweep, subject_of(device), options);
  console.clear();
  return print_report(report, flags);
}

Command sweep_command(const bench::Sweep& sweep) {
  auto flags = std::make_shared<SweepFlags>();
  Command command{.name = std::string(sweep.name),
                  .summary = std::string(sweep.title),
                  .example = fmt::format("propane bench {} --json", sweep.name)};
  add_bench_flags(command, *flags);
  std::erase_if(command.flags,
                [](const Flag& flag) { return std::ranges::count(kSweepFlags, flag.names) == 0; });
  for (Flag& flag : command.flags) {
    flag.set = [flags, plain = flag](const std::string& value) {
      plain.set(value);
      flags->typed.push_back(plain.names);
      if (!plain.value_name.empty()) flags->typed.push_back(value);
    };
  }
  command.integer("--timeout", flags->timeout_s, {1, 86400}, "Seconds that one row may take");
  command.text("--job", flags->job, "For the benchmark's own child processes");
  command.run = [&sweep, flags] { return run(sweep, *flags); };
  return command;
}

}  // namespace

void add_bench_flags(Command& command, BenchFlags& flags) {
  add_device(command, flags.device);
  command.integer("--runs", flags.runs, {1, 1'000'000},
                  "Timed runs, whose median is shown (default: chosen for the device)");
  command.toggle("--small", flags.small, "Tiny sizes, to see that it works");
  add_json(command, flags.json);
}

bench::Subject subject_of(const commands::Device& device) {
  using enum bench::Subject::Kind;
  const auto kind = device.name() == "cpu"        ? kCpu
                    : device.name() == "emu"      ? kEmu
                    : device.name() == "stand-in" ? kStandIn
                                                  : kAne;
  return {kind, device.description(), device.options().chip,
          kind == kCpu ? nullptr : device.engine(), device.options().precision};
}

ExitStatus print_report(const bench::Report& report, const BenchFlags& flags) {
  JsonValue json = report.json();
  json["version"] = PROPANE_VERSION;
  print_result(flags.json ? json_line(json) + "\n" : report.table());
  if (report.failures() == 0) return kDone;
  Console().print(fmt::format("{} of {} rows failed, and have no figures; see `propane doctor`",
                              report.failures(), report.rows.size()));
  return kFailure;
}

Command bench_command() {
  Command command{.name = "bench",
                  .summary = "Measure a device, beside the cost model's prediction",
                  .example = "propane bench train --model stories110m"};
  for (const bench::Sweep& sweep : bench::sweeps())
    command.commands.push_back(sweep_command(sweep));
  command.commands.push_back(bench_train_command());
  command.commands.push_back(bench_generate_command());
  return command;
}

}  // namespace propane::cli
