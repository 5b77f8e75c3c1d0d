#include "commands/training_flags.h"

#include <fmt/format.h>

#include "commands/shared_flags.h"

namespace propane::commands {
namespace {

constexpr int64_t kMaxSteps = 1'000'000'000'000;

void add_length_flags(Command& command, TrainOptions& options) {
  command
      .integer("--steps,--iters", options.steps, {1, kMaxSteps}, "Optimizer steps in the whole run")
      .default_text =
      fmt::format("{}, or {} epochs for a trained model", kDefaultSteps, kFineTuningEpochs);
  command.number("--epochs", options.epochs, {1e-9, 1e9},
                 "Passes over the data, instead of --steps");
  command.integer("--batch-size", options.settings.batch_size, kBatchSizes,
                  "Rows in a pass, on each rank under mpirun");
  add_seq_len(command, options.seq_len);
  command.integer("--accum,--grad-accumulation-steps", options.settings.accum, {1, 1 << 20},
                  "Passes in a step");
  command.toggle("--no-shuffle", options.settings.shuffle, "Read the data in order", false);
}

void add_optimizer_flags(Command& command, TrainOptions& options) {
  train::Settings& settings = options.settings;
  command.number("--lr,--learning-rate", options.learning_rate, {.low = 0}, "Peak learning rate")
      .default_text = fmt::format("{}, or {} for every weight of a trained model",
                                  kDefaultLearningRate, kFineTuningLearningRate);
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

void add_saving_flags(Command& command, TrainOptions& options) {
  train::Settings& settings = options.settings;
  command.number("--val-fraction", options.val_fraction, {0, 0.99},
                 "Share of the rows, or of the end of a text, to validate on; 0 for none");
  command.integer("--val-tokens", settings.val_tokens, {.low = 0},
                  "The most that one validation reads; 0 for all");
  command.integer("--eval-every", settings.eval_every, {.low = 0},
                  "Steps between validations; 0 for the last step only");
  command.integer("--save-every", settings.save_every, {.low = 0},
                  "Steps between saves; 0 for the last step only");
  command.toggle("--resume", options.resume,
                 "Continue the run in --out, if there is one, with the flags that it had");
  command.toggle("--overwrite", options.overwrite, "Replace the run in --out");
}

void add_sample_flags(Command& command, TrainOptions& options) {
  command.integer("--sample-every", options.settings.sample_every, {.low = 0},
                  "Steps between samples of what the model writes; 0 for none");
  command.text("--sample-prompt", options.sample.prompt, "The text that each sample continues");
  command.integer("--sample-tokens", options.sample.tokens, {1, 4096}, "Length of a sample");
  command.number("--sample-temperature", options.sample.temperature, {.low = 0}, "0 is greedy");
}

void set_train_flag(TrainOptions& options, const std::string& name, const std::string& value) {
  const TrainOptions before = options;  // Declaring a flag may set its default.
  Command command;
  add_train_flags(command, options);
  options = before;
  for (const Flag& flag : command.flags) {
    if (names_of(flag).front() != "--" + name) continue;
    if (!flag.value_name.empty() || value == "true") flag.set(value);
  }
}

// Has each flag note its value, for a later --resume.
void record_flags(Command& command, TrainOptions& options) {
  options.set_flag = set_train_flag;
  for (Flag& flag : command.flags) {
    flag.set = [&options, name = names_of(flag).front().substr(2),
                is_switch = flag.value_name.empty(), set = flag.set](const std::string& value) {
      set(value);
      options.given[name] = is_switch ? "true" : value;
    };
  }
}

}  // namespace

void add_train_flags(Command& command, TrainOptions& options) {
  add_model(command, options.model);
  add_data(command, options.data, options.reading);
  for (Flag& flag : command.flags) flag.is_required = false;  // A resumed run has them already.
  command.path("--out", options.out, "Folder for the model, checkpoints and metrics").required();
  add_tokenizer(command, options.tokenizer);
  add_length_flags(command, options);
  add_optimizer_flags(command, options);
  add_lora(command, options.lora);
  add_recompute(command, options.device.recompute);
  add_saving_flags(command, options);
  command.path("--trace", options.trace, "Write a timeline that Perfetto opens").value_name =
      "FILE";
  add_sample_flags(command, options);
  add_device(command, options.device);
  add_seed(command, options.settings.seed);
  record_flags(command, options);
}

void add_eval_flags(Command& command, EvalOptions& options) {
  add_model(command, options.model);
  add_data(command, options.data, options.reading);
  add_tokenizer(command, options.tokenizer);
  add_seq_len(command, options.seq_len);
  command.integer("--batch-size", options.batch_size, kBatchSizes,
                  "Rows in a pass (default: enough for 1024 tokens)");
  add_device(command, options.device);
  add_seed(command, options.seed);
}

}  // namespace propane::commands
