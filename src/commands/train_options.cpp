#include "commands/train_options.h"

#include <cmath>

#include "base/json.h"
#include "base/read_double.h"
#include "base/text_input.h"
#include "model/config_json.h"
#include "train/run_folder.h"

namespace propane::commands {
namespace {

constexpr int64_t kMaxSteps = 1'000'000'000'000;
// The fixed values of a run hold this key, unless it reads data as the first release did.
constexpr const char* kRulesKey = "rules";
// Raise this whenever the messages between the ranks change.
constexpr int kProtocol = 3;

Command table_of(TrainOptions& options) {
  Command table;
  add_train_flags(table, options);
  return table;
}

// A run can do without this file: where a flag that is lost with it bears on the result, the
// checkpoint names the difference.
train::RunInfo read_info(const std::filesystem::path& file) {
  try {
    return train::RunInfo::parse(read_text(file), file.string());
  } catch (const Error&) {
    return {};
  }
}

std::array<double, 2> parse_betas(const std::string& text) {
  char* end = nullptr;
  const char* next = text.c_str();
  std::array<double, 2> betas{};
  for (double& beta : betas) {
    beta = read_double(next, &end);
    if (end == next || *end != (&beta == &betas.back() ? '\0' : ',') || std::isnan(beta) ||
        beta < 0 || static_cast<float>(beta) >= 1) {
      throw Error("'{}' is not allowed; give two numbers from 0 to under 1, such as 0.9,0.999",
                  text);
    }
    next = end + 1;
  }
  return betas;
}

}  // namespace

void add_train_flags(Command& command, TrainOptions& options) {
  using enum Resume;
  train::Settings& settings = options.settings;
  train::LearningRateSchedule& schedule = settings.schedule;
  const auto samples = [&settings] { return settings.sample_every > 0; };
  command.given = &options.given;

  // A resumed run has a model and data already, so check_flags is what requires them.
  add_model(command, options.model);
  add_data(command, options.data, options.reading);
  command.path("--out", options.out, "Folder for the model, checkpoints and metrics")
      .required()
      .on_resume(kForgotten);
  add_tokenizer(command, options.tokenizer);

  command
      .integer("--steps,--iters", options.steps, {1, kMaxSteps}, "Optimizer steps in the whole run")
      .by_default(
          fmt::format("{}, or {} epochs for a trained model", kDefaultSteps, kFineTuningEpochs))
      .on_resume(kAdjustable)
      .when([&options] { return !options.epochs; });
  command
      .number("--epochs", options.epochs, {1e-9, 1e9}, "Times to read the data, instead of --steps")
      .instead_of("steps")
      .on_resume(kForgotten);
  command
      .integer("--batch-size", settings.batch_size, kBatchSizes,
               "Rows in a batch, on each rank under mpirun")
      .on_resume(kListed)
      .same_on_all_ranks();
  add_seq_len(command, options.seq_len);
  add_accum(command, settings.accum, "Batches in a step").on_resume(kListed);
  command.toggle("--no-shuffle", settings.shuffle, "Read the data in order", false)
      .on_resume(kFixed);

  command.number("--lr,--learning-rate", schedule.peak, {.low = 0}, "Peak learning rate")
      .by_default(
          fmt::format("{}; {} for every weight of a trained model, {} for muon on random weights",
                      train::kDefaultLearningRate, kFineTuningLearningRate, kMuonLearningRate))
      .on_resume(kAdjustable);
  command.integer("--warmup", schedule.warmup, {0, kMaxSteps}, "Steps to reach --lr")
      .on_resume(kAdjustable);
  command
      .choice<train::Decay>(
          "--schedule", schedule.decay,
          {{"cosine", train::Decay::kCosine}, {"constant", train::Decay::kConstant}},
          "After the warm-up; cosine ends at a tenth of --lr")
      .on_resume(kAdjustable);
  command.number("--weight-decay", settings.weight_decay, {.low = 0}, "Decoupled, on matrices")
      .on_resume(kAdjustable);
  command.number("--clip", settings.clip, {.low = 0}, "Largest global gradient norm; 0 for any")
      .on_resume(kAdjustable);
  command
      .choice<train::Optimizer>(
          "--optimizer", settings.optimizer,
          {{"adamw", train::Optimizer::kAdamW}, {"muon", train::Optimizer::kMuon}},
          "muon takes the projections, and leaves the rest to adamw")
      .on_resume(kFixed);
  command
      .custom(
          "--betas", "B1,B2", "The decay rates of AdamW's two moments",
          [&settings](const std::string& text) { settings.betas = parse_betas(text); },
          [&settings] { return settings.betas; })
      .list()
      .on_resume(kAdjustable);
  command
      .number("--residual-scale", options.residual_scale, {1e-3, 1e3},
              "Multiplies each branch while training; saving folds it into the weights")
      .on_resume(kFixed);
  command
      .number("--loss-scale", options.loss_scale,
              {train::LossScale::kLowest, train::LossScale::kHighest},
              "The engine's first loss scale, a power of two (default: chosen for the model)")
      .on_resume(kForgotten)
      .same_on_all_ranks();
  command
      .toggle("--no-scaling", options.device.scaling,
              "Scale nothing on the engine, and watch small gradients vanish", false)
      .same_on_all_ranks();
  add_lora(command, options.lora);
  command
      .number("--lora-dropout", options.lora_dropout, {0, 0.99},
              "Share of the adapters' inputs that a step drops")
      .on_resume(kAdjustable)
      .when([&options] { return options.lora_flag() != nullptr; });
  command
      .path("--adapter", options.adapter,
            "Go on training this adapter of --model: a run, or a folder of peft or mlx-lm")
      .shown_as("DIR");
  command.toggle("--no-merge", options.merges, "With LoRA, save the adapter and no merged model",
                 false);
  add_recompute(command, options.device.recompute);

  command.path("--val-data", options.val_data, "Data to validate on, instead of a share of --data");
  add_val_fraction(command, options.val_fraction,
                   "Share of the rows, or of the end of a text, to validate on; 0 for none")
      .on_resume(kFixed);
  command
      .integer("--val-tokens", settings.val_tokens, {.low = 0},
               "The most that one validation reads; 0 for all")
      .same_on_all_ranks();
  command
      .integer("--eval-every", settings.eval_every, {.low = 0},
               "Steps between validations, from before step 1; 0 for the last step only")
      .by_default("a tenth of the run")
      .same_on_all_ranks();
  command
      .integer("--patience", settings.patience, {.low = 0},
               "Stop after so many validations without a new best; 0 never stops")
      .on_resume(kAdjustable);
  command
      .integer("--save-every", settings.save_every, {.low = 0},
               "Steps between saves; 0 for the last step only")
      .same_on_all_ranks();
  command
      .toggle("--resume", options.resume,
              "Continue the run in --out, if there is one, with the flags that it had")
      .on_resume(kForgotten);
  command.toggle("--overwrite", options.overwrite, "Replace the run in --out")
      .instead_of("resume")
      .on_resume(kForgotten);
  command.path("--trace", options.trace, "Write a timeline that Perfetto opens")
      .shown_as("FILE")
      .on_resume(kForgotten);

  command.integer("--sample-every", settings.sample_every, {.low = 0},
                  "Steps between samples of what the model writes; 0 for none");
  add_prompt(command, "--sample-prompt", options.sample.prompt,
             "The text that each sample continues, or with chats the message that it answers")
      .when(samples);
  command.integer("--sample-tokens", options.sample.tokens, {1, 4096}, "Length of a sample")
      .when(samples);
  command.number("--sample-temperature", options.sample.temperature, {.low = 0}, "0 is greedy")
      .when(samples);
  add_device(command, options.device);
  add_seed(command, settings.seed);
}

std::string read_stored_flags(const std::filesystem::path& out, const std::string& header) {
  const train::RunInfo info = read_info(out / train::RunFolder::kInfo);
  JsonValue flags = info.settings;
  // The engine may be missing here, and `auto` takes it wherever it is not.
  if (info.device != "cpu" && info.device != "emu") flags.erase("device");

  JsonValue checkpoint = JsonValue::parse(Json::parse(header, out.string(), "delete it").dump());
  for (const char* group : {"fixed", "adjustable"}) {
    for (const auto& [name, value] : checkpoint[group].items()) {
      const bool is_checksum = name == "model" || name == "tokenizer" || name == "data";
      if (!is_checksum) flags[name] = as_typed(value);
    }
  }
  // The first release names its precision nowhere else, and its `auto` could be bf16.
  for (const char* precision : {"bf16", "int16", "fp32"}) {
    if (flags.contains(kRulesKey) || flags.contains("precision")) break;
    if (info.description.starts_with(fmt::format("cpu ({},", precision)))
      flags["precision"] = precision;
  }
  return json_line(flags);
}

void inherit_flags(const std::string& stored, TrainOptions& options) {
  const JsonValue flags = JsonValue::parse(stored);
  options.reading.as_version1 = !flags.contains(kRulesKey);
  const Command table = table_of(options);
  for (const Flag& flag : table.flags) {
    const std::string key = flag.key();
    if (flag.resume == Resume::kForgotten || !flags.contains(key) || options.given.contains(key) ||
        !flag.applies()) {
      continue;
    }
    const std::string value = flags[key];
    if (value.starts_with(".../")) {
      throw Error("--{0}: was {1}, and a run keeps no absolute path; give --{0} again", key, value);
    }
    try {
      table.give(flag, value);
    } catch (const Error& error) {
      throw Error("{}: the run's {}; give that flag", options.out.string(), error.what());
    }
  }
}

train::Recipe make_recipe(TrainOptions options, model::Config config, JsonValue fingerprints,
                          int64_t rows_per_step) {
  train::Recipe recipe{
      .config = std::move(config), .fixed = std::move(fingerprints), .key_prefix = "--"};
  // The format's first keys keep their order, whatever that of the table. Later ones follow them.
  for (const char* key : {"val-fraction", "seq-len", train::kRowsPerStepKey, "no-shuffle", "seed",
                          "residual-scale", "lora-rank"}) {
    recipe.fixed[key] = nullptr;
  }
  recipe.fixed[train::kRowsPerStepKey] = rows_per_step;
  if (!options.reading.as_version1) recipe.fixed[kRulesKey] = 2;
  recipe.implied = {{"optimizer", "adamw"},
                    {"betas", train::Settings().betas},
                    {"patience", 0},
                    {"lora-dropout", 0.0}};
  for (const Flag& flag : table_of(options).flags) {
    if (flag.resume < Resume::kAdjustable || !flag.applies()) continue;
    (flag.resume == Resume::kFixed ? recipe.fixed : recipe.adjustable)[flag.key()] = flag.get();
  }
  return recipe;
}

Given list_settings(TrainOptions options, const std::string& device) {
  Given settings;
  for (const Flag& flag : table_of(options).flags) {
    if (flag.resume >= Resume::kInherited) settings.insert(options.given.extract(flag.key()));
    if (flag.resume >= Resume::kListed && flag.applies() && !flag.is_switch())
      settings[flag.key()] = as_typed(flag.get());
  }
  settings["device"] = device;
  if (device != "cpu") settings["plan"] = name_of(options.device.plan);
  return settings;
}

JsonValue list_shared_facts(TrainOptions options, const train::Recipe& recipe) {
  JsonValue facts = {{"the version of propane's protocol", kProtocol}};
  for (const Flag& flag : table_of(options).flags) {
    if (flag.ranks_agree) facts["--" + flag.key()] = flag.get();
  }
  const auto add = [&](const std::string& prefix, const JsonValue& fields) {
    for (const auto& [key, value] : fields.items()) facts[prefix + key] = value;
  };
  add("--", recipe.fixed);
  add("--", recipe.adjustable);
  add("the model's ", JsonValue::parse(model::print_config(recipe.config)));
  return facts;
}

}  // namespace propane::commands
