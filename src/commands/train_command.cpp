// `propane train`: what the program shows of a run.
#include <fmt/format.h>
#include <unistd.h>

#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "commands/commands.h"
#include "commands/terminal/dashboard.h"
#include "commands/train_options.h"
#include "text/printable.h"
#include "train/best_folder.h"
#include "train/distributed/ranks.h"

namespace propane::commands {
namespace {

struct Options : TrainOptions {
  bool plain = false;
};

void show_start(Console& console, const TrainStart& start) {
  const auto millions = [](int64_t count) {
    return fmt::format("{:.4g}M", static_cast<double>(count) / 1e6);
  };
  const std::string frozen =
      start.frozen_parameters > 0
          ? fmt::format(" in adapters and {} frozen", millions(start.frozen_parameters))
          : "";
  console.print(fmt::format("{}: {} parameters{}, --lr {}, on {}", start.model,
                            millions(start.parameters), frozen, start.learning_rate, start.device));
  console.print(fmt::format("{}: {} tokens to train on, {} to validate on, up to {} a step",
                            start.data, start.train_tokens, start.val_tokens,
                            start.tokens_per_step));
  if (start.steps_done > 0) console.print(fmt::format("resuming after step {}", start.steps_done));
}

void show_step(Console& console, const TrainStart& start, const train::StepRecord& record) {
  if (record.initial_val_loss) {
    console.print(fmt::format("step 0/{}  val_loss {:.3f}", start.steps, *record.initial_val_loss));
  }
  fmt::memory_buffer text;
  const auto out = std::back_inserter(text);
  fmt::format_to(out, "loss {:.3f}", record.loss);
  if (record.val_loss) fmt::format_to(out, "  val_loss {:.3f}", *record.val_loss);
  fmt::format_to(out, "  {:.0f} tokens/s", record.tokens_per_s);
  if (start.is_emulated) fmt::format_to(out, " (emulated)");
  const bool keep =
      record.val_loss || record.step == start.steps_done + 1 || record.step == start.steps;
  console.progress("step", record.step, start.steps, {text.data(), text.size()}, keep);
  if (record.sample) {
    console.print(sample_line(record.step, record.sample->prompt + record.sample->text));
  }
}

// Rank 0 reports how the run ended, and its status is the job's. Any other status from here would
// have mpirun kill rank 0 before it had.
ExitStatus follow(const Options& options, train::Ranks& ranks) {
  TrainHooks hooks;
  hooks.should_stop = stop_requested;
  hooks.on_start = [](const TrainStart& /*start*/) { defer_signals(); };
  try {
    train_model(options, hooks, ranks);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): rank 0 has it too.
  }
  return kDone;
}

ExitStatus run(const Options& options, Console& output) {
  exit_on_signal(Screen::step_aside);  // This is first, so MPI's threads block the signals too.
  train::Ranks ranks = train::Ranks::join();
  if (!ranks.leads()) return follow(options, ranks);
  Console console(/*plain=*/true);
  std::optional<Dashboard> dashboard;
  std::vector<std::string> early_notes;
  TrainStart start;
  TrainHooks hooks;
  hooks.notify = [&](const std::string& notice) {
    if (dashboard) return dashboard->note("note: " + notice);
    console.print("note: " + notice);
    if (start.steps == 0) early_notes.push_back("note: " + notice);
  };
  hooks.should_stop = stop_requested;
  hooks.on_start = [&](const TrainStart& now) {
    defer_signals();
    start = now;
    show_start(console, start);
  };
  hooks.on_folder_ready = [&] {
    if (options.plain || !is_capable_terminal(STDERR_FILENO)) return;
    dashboard.emplace(options.out, STDERR_FILENO, early_notes).refresh_in_background();
  };
  hooks.on_step = [&](const train::StepRecord& record) {
    if (!dashboard || !dashboard->is_visible()) show_step(console, start, record);
  };
  const TrainResult result = train_model(options, hooks, ranks);
  dashboard.reset();
  if (result.stopped) console.print("interrupted; to go on, give the same command with --resume");
  const train::Progress& progress = result.progress;
  std::string text = fmt::format("saved {} at step {}", options.out.string(), progress.step);
  if (progress.loss) text += fmt::format(": loss {:.4f}", *progress.loss);
  if (progress.val_loss) text += fmt::format(", val_loss {:.4f}", *progress.val_loss);
  text = text::printable_line(text) + "\n";
  const std::optional<train::Best>& best = progress.best;
  const std::filesystem::path kept = options.out / train::BestFolder::kName;
  if (best && exists(kept)) {
    text += fmt::format("{} is step {}: val_loss {:.4f}\n", text::printable_line(kept.string()),
                        best->step, best->val_loss);
  }
  return output.finish({{"steps", progress.step},
                        {"loss", progress.loss},
                        {"val_loss", progress.val_loss},
                        {"initial_val_loss", progress.initial_val_loss},
                        {"best_step", best ? JsonValue(best->step) : JsonValue()},
                        {"best_val_loss", best ? JsonValue(best->val_loss) : JsonValue()},
                        {"device", result.device},
                        {"interrupted", result.stopped},
                        {"out", options.out.string()}},
                       text, result.stopped ? kInterrupted : kDone);
}

}  // namespace

Command train_command() {
  Command command{
      .name = "train",
      .summary = "Train a model, or fine-tune one",
      .example = "propane train --model tiny --data book.txt --out run --steps 2000 --lr 1e-3"};
  Options& options = command.bind(run);
  add_train_flags(command, options);
  command
      .custom("--config", "FILE", "A TOML file of flags, as in lr = 1e-3; the command line wins",
              [](const std::string& /*file*/) {})
      .names_flags = true;
  command.toggle("--plain", options.plain, "Print lines, as in a pipe, and no dashboard");
  return command;
}

}  // namespace propane::commands
