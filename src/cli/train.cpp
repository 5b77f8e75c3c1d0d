// `propane train`
#include <fmt/format.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/api.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/dashboard.h"
#include "cli/shared_flags.h"
#include "cli/signals.h"
#include "text/printable.h"

namespace propane::cli {
namespace {

constexpr int64_t kMaxSteps = 1'000'000'000'000;

struct Options : api::TrainOptions {
  bool plain = false;
  bool json = false;
};

void add_length_flags(Command& command, Options& options) {
  command
      .integer("--steps,--iters", options.steps, {1, kMaxSteps}, "Optimizer steps in the whole run")
      .default_text = to_json(api::kDefaultSteps);
  command.number("--epochs", options.epochs, {1e-9, 1e9},
                 "Passes over the data, instead of --steps");
  command.integer("--batch-size", options.settings.batch_size, kBatchSizes, "Rows in a pass");
  add_seq_len(command, options.seq_len);
  command.integer("--accum,--grad-accumulation-steps", options.settings.accum, {1, 1 << 20},
                  "Passes in a step");
  command.toggle("--no-shuffle", options.settings.shuffle, "Read the data in order", false);
}

void add_optimizer_flags(Command& command, Options& options) {
  train::Settings& settings = options.settings;
  command.number("--lr,--learning-rate", options.learning_rate, {.low = 0}, "Peak learning rate")
      .default_text = fmt::format("{}, or {} for every weight of a trained model",
                                  api::kDefaultLearningRate, api::kFineTuningLearningRate);
  command.integer("--warmup", settings.schedule.warmup, {0, kMaxSteps}, "Steps to reach --lr");
  command.choice<train::Decay>(
      "--schedule", settings.schedule.decay,
      {{"cosine", train::Decay::kCosine}, {"constant", train::Decay::kConstant}},
      "After the warm-up; cosine ends at a tenth of --lr");
  command.number("--weight-decay", settings.weight_decay, {.low = 0}, "AdamW's, on matrices");
  command.number("--clip", settings.clip, {.low = 0}, "Largest global gradient norm; 0 for any");
  command.number("--residual-scale", options.residual_scale, {1e-3, 1e3},
                 "Multiplies each branch while training; saving folds it into the weights");
  command.number("--loss-scale", options.loss_scale,
                 {train::LossScale::kLowest, train::LossScale::kHighest},
                 "The engine's first loss scale, a power of two (default: chosen for the model)");
  command.toggle("--no-scaling", options.device.scaling,
                 "Scale nothing on the engine, and watch small gradients vanish", false);
}

void add_saving_flags(Command& command, Options& options) {
  train::Settings& settings = options.settings;
  command.number("--val-fraction", options.val_fraction, {0, 0.99},
                 "Share of the data, at its end, to validate on; 0 for none");
  command.integer("--val-tokens", settings.val_tokens, {.low = 0},
                  "The most that one validation reads; 0 for all");
  command.integer("--eval-every", settings.eval_every, {.low = 0},
                  "Steps between validations; 0 for the last step only");
  command.integer("--save-every", settings.save_every, {.low = 0},
                  "Steps between saves; 0 for the last step only");
  command.toggle("--resume", options.resume, "Continue the run in --out, if there is one");
  command.toggle("--overwrite", options.overwrite, "Replace the run in --out");
}

void add_watching_flags(Command& command, Options& options) {
  command.integer("--sample-every", options.settings.sample_every, {.low = 0},
                  "Steps between samples of what the model writes; 0 for none");
  command.text("--sample-prompt", options.sample.prompt, "The text that each sample continues");
  command.integer("--sample-tokens", options.sample.tokens, {1, 4096}, "Length of a sample");
  command.number("--sample-temperature", options.sample.temperature, {.low = 0}, "0 is greedy");
  command.toggle("--plain", options.plain, "Print lines, as in a pipe, and no dashboard");
}

void show_start(Console& console, const Options& options, const api::TrainStart& start) {
  const auto millions = [](int64_t count) {
    return fmt::format("{:.4g}M", static_cast<double>(count) / 1e6);
  };
  const std::string frozen =
      start.frozen_parameters > 0
          ? fmt::format(" in adapters and {} frozen", millions(start.frozen_parameters))
          : "";
  console.print(fmt::format("{}: {} parameters{}, --lr {}, on {}", options.model,
                            millions(start.parameters), frozen, start.learning_rate, start.device));
  console.print(fmt::format("{}: {} tokens to train on, {} to validate on, up to {} a step",
                            options.data.string(), start.train_tokens, start.val_tokens,
                            start.tokens_per_step));
  if (start.steps_done > 0) console.print(fmt::format("resuming after step {}", start.steps_done));
}

void show_step(Console& console, const api::TrainStart& start, const train::StepRecord& record) {
  fmt::memory_buffer text;
  const auto out = std::back_inserter(text);
  fmt::format_to(out, "loss {:.3f}", record.loss);
  if (record.val_loss) fmt::format_to(out, "  val_loss {:.3f}", *record.val_loss);
  fmt::format_to(out, "  {:.0f} tokens/s", record.tokens_per_s);
  if (start.device.starts_with("emu")) fmt::format_to(out, " (emulated)");
  const bool keep =
      record.val_loss || record.step == start.steps_done + 1 || record.step == start.steps;
  console.progress("step", record.step, start.steps, {text.data(), text.size()}, keep);
  if (record.sample) {
    console.print(sample_line(record.step, record.sample->prompt + record.sample->text));
  }
}

std::string summary(const Options& options, const api::TrainResult& result) {
  const train::Progress& progress = result.progress;
  if (options.json) {
    return JsonObject()
        .add("steps", progress.step)
        .add("loss", progress.loss)
        .add("val_loss", progress.val_loss)
        .add("device", result.device)
        .add("interrupted", result.stopped)
        .add("out", options.out.string())
        .line();
  }
  std::string text = fmt::format("saved {} at step {}", options.out.string(), progress.step);
  if (progress.loss) text += fmt::format(": loss {:.4f}", *progress.loss);
  if (progress.val_loss) text += fmt::format(", val_loss {:.4f}", *progress.val_loss);
  return text::printable_line(text);
}

ExitStatus run(const Options& options) {
  exit_on_signal(Screen::step_aside);
  Console console(/*plain=*/true);
  std::optional<Dashboard> dashboard;
  std::vector<std::string> early_notes;
  api::TrainStart start;
  api::TrainHooks hooks;
  hooks.notify = [&](const std::string& notice) {
    if (dashboard) return dashboard->note("note: " + notice);
    console.print("note: " + notice);
    if (start.steps == 0) early_notes.push_back("note: " + notice);
  };
  hooks.should_stop = stop_requested;
  hooks.on_start = [&](const api::TrainStart& now) {
    defer_signals();
    start = now;
    show_start(console, options, start);
  };
  hooks.on_folder_ready = [&] {
    if (options.plain || !is_capable_terminal(STDERR_FILENO)) return;
    dashboard.emplace(options.out, STDERR_FILENO, early_notes).refresh_in_background();
  };
  hooks.on_step = [&](const train::StepRecord& record) {
    if (!dashboard || !dashboard->is_visible()) show_step(console, start, record);
  };
  const api::TrainResult result = api::train_model(options, hooks);
  dashboard.reset();
  if (result.stopped) console.print("interrupted; to go on, give the same flags and --resume");
  print_result(summary(options, result) + "\n");
  return result.stopped ? kInterrupted : kDone;
}

}  // namespace

Command train_command() {
  auto options = std::make_shared<Options>();
  Command command{
      .name = "train",
      .summary = "Train a model, or fine-tune one",
      .example = "propane train --model tiny --data book.txt --out run --steps 2000 --lr 1e-3"};
  add_model(command, options->model);
  add_data(command, options->data, options->reading);
  command.path("--out", options->out, "Folder for the model, checkpoints and metrics").required();
  add_tokenizer(command, options->tokenizer);
  add_length_flags(command, *options);
  add_optimizer_flags(command, *options);
  add_lora(command, options->lora);
  add_recompute(command, options->device.recompute);
  add_saving_flags(command, *options);
  command.path("--trace", options->trace, "Write a timeline that Perfetto opens").value_name =
      "FILE";
  add_watching_flags(command, *options);
  add_device(command, options->device);
  add_seed(command, options->settings.seed);
  add_json(command, options->json);
  command.run = [options] { return run(*options); };
  return command;
}

}  // namespace propane::cli
