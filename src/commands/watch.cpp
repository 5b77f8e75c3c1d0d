// `propane watch`
#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

#include "base/error.h"
#include "commands/commands.h"
#include "commands/terminal/dashboard.h"
#include "monitor/figures.h"
#include "text/printable.h"

namespace propane::commands {
namespace {

using namespace std::chrono_literals;
using train::RunState;
using Clock = std::chrono::steady_clock;

struct Options {
  std::filesystem::path folder;
  bool follow = false;
  bool plain = false;
};

// After any other end, the run may well be resumed.
ExitStatus show_dashboard(const Options& options) {
  defer_signals();
  Dashboard dashboard(options.folder, STDOUT_FILENO);
  while (!stop_requested()) {
    if (!dashboard.refresh()) continue;
    if (dashboard.run().info.state == RunState::kFinished && !options.follow) return kDone;
    std::this_thread::sleep_for(Dashboard::kPeriod);
  }
  return kInterrupted;
}

std::string step_line(const monitor::RunView& run) {
  const monitor::History& h = run.history;
  std::string line = fmt::format("step {}", h.step);
  if (run.info.steps > 0) line += fmt::format("/{}", run.info.steps);
  if (!h.loss.empty()) {
    line += "  loss " + (h.last_loss_lost ? "not finite" : monitor::loss_text(h.loss.last().value));
  }
  if (!h.val_loss.empty()) {
    const auto [step, value] = h.val_loss.last();
    line += "  val_loss " + monitor::loss_text(value);
    if (step != h.step) line += fmt::format(" at {}", step);
  }
  if (!h.tokens_per_s.empty()) {
    line += fmt::format("  {:.0f} tokens/s{}", h.tokens_per_s.recent(),
                        run.is_emulated() ? " (emulated)" : "");
  }
  const std::optional<double> left = h.seconds_left(run.info.steps);
  if (left && run.info.state == RunState::kRunning) {
    line += fmt::format("  {} left", monitor::duration_text(*left));
  }
  return line;
}

std::string state_line(const monitor::RunView& run) {
  const train::RunInfo& info = run.info;
  if (info.state == RunState::kUnknown) return run.name + ": no run is writing here";
  const bool failed = info.state == RunState::kFailed;
  return fmt::format("{}: {}{}", run.name, name_of(info.state), failed ? ": " + info.error : "");
}

// Prints a line whenever it differs from the last of its kind.
void update(std::string& last, const std::string& line) {
  if (line != last && !line.empty()) print_result(text::printable_line(line) + "\n");
  last = line;
}

ExitStatus show_lines(const Options& options, monitor::RunReader& reader, Console& console) {
  const monitor::RunView& run = reader.view();
  std::string step, sample, state;
  Clock::time_point due = Clock::now();
  for (;; reader.catch_up()) {
    const monitor::History& h = run.history;
    const bool running = run.info.state == RunState::kRunning;
    if (running) update(state, state_line(run));
    if (!h.empty() && (!running || Clock::now() >= due)) {
      update(step, step_line(run));
      due = Clock::now() + 2s;
    }
    if (!h.samples.empty()) {
      const monitor::History::StepSample& last = h.samples.back();
      update(sample, sample_line(last.step, last.prompt + last.text));
    }
    update(state, state_line(run));
    if ((!running && !options.follow) || std::ferror(stdout) != 0) break;
    std::this_thread::sleep_for(Dashboard::kPeriod);
  }
  for (const std::string& problem : run.problems) console.print("note: " + problem);
  return kDone;
}

ExitStatus watch(const Options& options, Console& console) {
  exit_on_signal(Screen::step_aside);
  if (console.wants_json && options.follow) {
    throw Error("--json and --follow: contradict each other; give one of them");
  }
  const bool draws = !console.wants_json && !options.plain && is_capable_terminal(STDOUT_FILENO);
  const bool can_start = !exists(options.folder) || is_directory(options.folder);
  if (draws && can_start) return show_dashboard(options);

  monitor::RunReader reader(options.folder);
  reader.catch_up();
  if (!options.follow || !can_start) {
    reader.require_run(can_start && !console.wants_json ? ", or add --follow to wait for one" : "");
  }
  if (!console.wants_json) return show_lines(options, reader, console);
  return console.finish(reader.view().as_json(), "");
}

}  // namespace

Command watch_command() {
  Command command{.name = "watch",
                  .summary = "Show the dashboard of a run that is training elsewhere",
                  .example = "propane watch run"};
  Options& options = command.bind(watch);
  command.path("DIR", options.folder, "The run's --out").required();
  command.toggle("--follow", options.follow,
                 "Go on until Ctrl-C, whether or not a run has started or ended");
  command.toggle("--plain", options.plain, "Print lines, as in a pipe");
  return command;
}

}  // namespace propane::commands
