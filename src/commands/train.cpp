// Sets up a run. Whatever can be wrong with the input is found before anything is written.
#include <fmt/ranges.h>

#include <cmath>
#include <exception>

#include "base/error.h"
#include "base/staged_folder.h"
#include "commands/api.h"
#include "commands/data_source.h"
#include "commands/endings.h"
#include "commands/live_sampler.h"
#include "commands/model_source.h"
#include "commands/rank_checks.h"
#include "commands/resume.h"
#include "commands/run_settings.h"
#include "commands/saver.h"
#include "commands/step_timeline.h"
#include "commands/tokenizer_source.h"
#include "engine/ane/power.h"
#include "formats/base_model.h"
#include "model/decoder.h"
#include "train/adapters.h"
#include "train/distributed/agreement.h"
#include "train/distributed/ranks.h"
#include "train/run_folder.h"

namespace propane::commands {
namespace {

namespace fs = std::filesystem;

constexpr double kMaxRows = 1e18;  // Of a whole run, so that a row's number fits.

void check_flags(const TrainOptions& options) {
  const auto refuse_both = [](bool both, const char* flags) {
    if (both) throw Error("{}: contradict each other; give one of them", flags);
  };
  if (options.model.empty() || options.data.empty()) {
    throw Error("{}: is required, unless --resume finds a run in --out; see `propane train --help`",
                options.model.empty() ? "--model" : "--data");
  }
  refuse_both(options.steps && options.epochs, "--steps and --epochs");
  refuse_both(options.resume && options.overwrite, "--resume and --overwrite");
  refuse_both(options.loss_scale && !options.device.scaling, "--loss-scale and --no-scaling");
  if (options.lora.rank > 0 && options.residual_scale != 1) {
    throw Error("--residual-scale: changes weights that --lora-rank freezes; give one of them");
  }
  if (options.settings.sample_every == 0 && options.sample != SampleOptions{}) {
    throw Error(
        "--sample-prompt, --sample-tokens and --sample-temperature: are for samples; add "
        "--sample-every");
  }
  int exponent = 0;
  if (options.loss_scale && std::frexp(*options.loss_scale, &exponent) != 0.5) {
    throw Error("--loss-scale: {} is not a power of two; give one, such as {}", *options.loss_scale,
                std::ldexp(1.0, exponent));
  }
}

void protect_inputs(const TrainOptions& options, const ModelSource& source,
                    const TokenizerSource& tokenizer, const DataSource& data) {
  data::Paths inputs = data.paths();
  for (const fs::path& path : source.paths()) inputs.push_back(path);
  inputs.insert(inputs.end(), {tokenizer.path(), options.reading.chat_template});
  for (const std::string& name : train::RunFolder::entry_names(options.out)) {
    check_not_an_input(options.out / name, inputs);
  }
  if (is_directory(options.data) && is_within(resolved(options.out), resolved(options.data))) {
    throw Error(
        "--out {}: is inside --data {}, where its files would be read as data; choose a "
        "folder outside it",
        options.out.string(), options.data.string());
  }
}

int64_t rows_per_step(const train::Job& job) {
  return job.settings.batch_size * job.settings.accum * job.ranks->size();
}

int64_t count_steps(const TrainOptions& options, const ModelSource& source, const train::Job& job) {
  const auto rows = static_cast<double>(rows_per_step(job));
  const bool by_epochs = options.epochs || (!options.steps && !source.is_random());
  const double epochs = options.epochs.value_or(kFineTuningEpochs);
  const double steps = by_epochs ? std::ceil(epochs * static_cast<double>(job.train.size()) / rows)
                                 : static_cast<double>(options.steps.value_or(kDefaultSteps));
  if (steps * rows > kMaxRows) {
    throw Error("--steps: a run of {} rows would never end; ask for fewer", steps * rows);
  }
  return static_cast<int64_t>(steps);
}

void warn_of_warmup(const train::Job& job, const Notify& notify) {
  if (job.settings.schedule.warmup > job.steps) {
    notify(fmt::format(
        "--warmup {} is longer than the run, which ends at step {} without reaching --lr",
        job.settings.schedule.warmup, job.steps));
  }
}

double choose_learning_rate(const TrainOptions& options, const ModelSource& source) {
  const bool moves_trained_weights = !source.is_random() && options.lora.rank == 0;
  return options.learning_rate.value_or(moves_trained_weights ? kFineTuningLearningRate
                                                              : kDefaultLearningRate);
}

train::Recipe describe(const TrainOptions& options, const ModelSource& source,
                       const model::Config& saved, const std::optional<model::Lora>& lora,
                       const TokenizerSource& tokenizer, const TrainingData& data,
                       const train::Job& job) {
  train::Recipe recipe{.config = saved};
  recipe.config.max_positions = std::max(recipe.config.max_positions, job.train.seq());
  const train::Settings& settings = job.settings;
  recipe.fixed = {{"model", source.fingerprint()},
                  {"tokenizer", tokenizer.fingerprint()},
                  {"data", data.fingerprint},
                  {"val-fraction", options.val_fraction},
                  {"seq-len", job.train.seq()},
                  {"batch-size times accum", rows_per_step(job)},
                  {"no-shuffle", !settings.shuffle},
                  {"seed", settings.seed},
                  {"residual-scale", options.residual_scale},
                  {"lora-rank", options.lora.rank}};
  if (!options.reading.as_version1) recipe.fixed[kRulesKey] = 2;
  if (lora) recipe.fixed.update({{"lora-alpha", lora->alpha}, {"lora-targets", lora->targets}});
  recipe.adjustable = {
      {"steps", job.steps},
      {"lr", settings.schedule.peak},
      {"warmup", settings.schedule.warmup},
      {"schedule", settings.schedule.decay == train::Decay::kCosine ? "cosine" : "constant"},
      {"weight-decay", settings.weight_decay},
      {"clip", settings.clip}};
  return recipe;
}

// A checkpoint's scale holds, unless the device has changed between one that scales and one that
// does not.
void choose_loss_scale(const TrainOptions& options, const Device& device,
                       const runtime::Session& session, train::Progress& progress,
                       const Notify& notify) {
  if (!device.scales_loss()) {
    if (options.loss_scale) notify("--loss-scale has no effect on the CPU");
    progress.loss_scale.reset();
  } else if (!progress.loss_scale) {
    progress.loss_scale = train::LossScale{
        static_cast<float>(options.loss_scale.value_or(session.initial_loss_scale()))};
  }
}

// The base stays mapped, so a file that is written over changes under the run.
void check_base_unchanged(const ModelSource& source) {
  if (!source.stored) return;
  for (const formats::WeightFile& file : source.stored->files) {
    if (!file.has_changed()) continue;
    throw Error(
        "{}: was changed during the run, so the adapter cannot be merged into it; put the "
        "model back, and give --resume",
        file.name());
  }
}

// The run's own result matters more than this record of it.
void record_end(const train::RunFolder& folder, const train::RunInfo& info, const Notify& notify) {
  try {
    folder.write_info(info);
  } catch (const Error& error) {
    notify(error.what());
  }
}

TrainResult train_rank(TrainOptions options, const TrainHooks& hooks, train::Ranks& ranks) {
  std::optional<train::RunFolder> folder;
  std::string stored;
  if (ranks.leads() && options.resume && !options.overwrite) {
    folder.emplace(options.out, train::Existing::kResume);
    const std::optional<std::string> header = folder->find_checkpoint(hooks.notify);
    if (header) stored = read_stored_flags(options.out, *header);
  }
  stored = ranks.gather_text(stored).front();
  const bool resumes = !stored.empty();
  if (resumes) inherit_flags(stored, options);
  check_flags(options);

  ModelSource source = ModelSource::find_for_run(options.model, resumes, hooks.notify);
  if (options.lora.rank > 0 && source.is_random() && !resumes) {
    throw Error(
        "--lora-rank: {} has random weights, which LoRA would leave as they are; give a trained "
        "model's folder or hub name, or leave the flag out to train every weight",
        source.name);
  }
  source.config.residual_scale = static_cast<float>(options.residual_scale);
  TokenizerSource tokenizer(options.tokenizer, &source, hooks.notify,
                            options.reading.as_version1
                                ? TokenizerSource::Rules::kTokenizerJsonAlone
                                : TokenizerSource::Rules::kCurrent);
  tokenizer.resize_preset(source);
  std::optional<model::Lora> lora = options.lora.resolve(source.config);
  DataSource reader(options.data, options.reading, tokenizer, &source, hooks.notify);
  Device device(options.device, hooks.notify);

  const auto check_fit = [&](int64_t length) {
    train::Rows::check_size(options.settings.batch_size, length);
    device.check_fit(model::build_decoder(source.config, lora), compiler::Goal::kGradients,
                     options.settings.batch_size, length,
                     lora ? source.least_dtype() : DType::kF32);
  };
  // Reading the data may take long, so this comes first unless the rows decide the length.
  const bool knows_length = options.seq_len || !reader.has_rows();
  if (knows_length) check_fit(source.sequence_length(options.seq_len, hooks.notify));
  if (ranks.leads()) {
    protect_inputs(options, source, tokenizer, reader);
    check_trace(options);
    if (!folder) {
      folder.emplace(options.out,
                     options.overwrite ? train::Existing::kOverwrite : train::Existing::kRefuse);
    }
    check_writable_folder(options.out, "--out");
  }
  const TrainingData data = reader.for_training(options.seq_len, options.val_fraction);
  const int64_t seq = data.train.seq();
  if (!knows_length) check_fit(seq);
  SavedModel saved = describe_saved_model(source, tokenizer, source.config, data.taught);
  reader.replace_template(saved.files);

  train::Job job{.settings = options.settings,
                 .train = data.train,
                 .validation = data.validation,
                 .ranks = &ranks};
  job.steps = count_steps(options, source, job);
  job.settings.schedule.peak = choose_learning_rate(options, source);

  std::optional<LiveSampler> sampler;
  if (ranks.leads() && job.settings.sample_every > 0) {
    sampler.emplace(options, source, seq, tokenizer, hooks, data.taught);
  }

  const Frozen frozen = lora ? source.weights(options.settings.seed) : Frozen{};
  if (lora && !options.reading.as_version1) {
    lora->tokens = formats::untrained_tokens(source.config, frozen.read, data.taught);
    if (!lora->tokens.empty()) {
      hooks.notify(fmt::format("the base never learned end token {}, so its rows are trained too",
                               fmt::join(lora->tokens, ", ")));
    }
  }
  const graph::Model model = model::build_decoder(source.config, lora);
  const train::Recipe recipe = describe(options, source, saved.config, lora, tokenizer, data, job);
  check_same_run(options, recipe, job);
  train::State state(model.parameters());
  if (ranks.leads() && !folder->restore(recipe, state, hooks.notify)) {
    if (lora) {
      train::initialize_adapters(job.settings.seed, state.weights);
    } else {
      source.load(job.settings.seed, state.weights);
    }
  }
  if (state.progress.step > job.steps) {
    throw Error("{}: is at step {}, past the {} asked for; raise --steps, or choose another --out",
                options.out.string(), state.progress.step, job.steps);
  }
  train::share_state(ranks, state);

  warn_of_warmup(job, hooks.notify);
  const auto session = device.open(model, state.weights, compiler::Goal::kGradients,
                                   job.settings.batch_size, seq, frozen, &job.train);
  check_same_device(ranks, device, *session, hooks.notify);
  choose_loss_scale(options, device, *session, state.progress, hooks.notify);

  const int64_t tokens_per_step = rows_per_step(job) * seq;
  const std::string description =
      device.description() + (ranks.size() > 1 ? fmt::format(", {} ranks", ranks.size()) : "");
  hooks.on_start({.model = options.model,
                  .data = options.data,
                  .device = description,
                  .parameters = std::ssize(state.weights.all()),
                  .frozen_parameters = total_elements(model.frozen()),
                  .learning_rate = job.settings.schedule.peak,
                  .train_tokens = data.train.token_count(),
                  .val_tokens = data.validation ? data.validation->token_count() : 0,
                  .tokens_per_step = tokens_per_step,
                  .steps_done = state.progress.step,
                  .steps = job.steps});
  if (!ranks.leads()) {
    const bool stopped = train::follow(job, *session, state, hooks) == train::Outcome::kStopped;
    return {state.progress, device.name(), stopped};
  }

  folder->begin(state.progress.step);
  start_trace(options, device, *session, hooks.notify);
  train::RunInfo info{.model = options.model,
                      .device = device.name(),
                      .description = description,
                      .parameters = std::ssize(state.weights.all()),
                      .steps = job.steps,
                      .tokenizer = tokenizer.fingerprint(),
                      .val_bytes_per_token = val_bytes_per_token(job, tokenizer),
                      .settings = list_settings(options, job, lora, device.name())};
  folder->write_info(info);
  hooks.on_folder_ready();

  std::optional<Base> base;
  if (lora) {
    base = {.adapter = formats::describe_adapter(source.config, *lora, source.folder, frozen.read),
            .parameters = model.frozen(),
            .read = frozen.read,
            .check_unchanged = [&] { check_base_unchanged(source); }};
  }
  Saver saver(*folder, recipe, std::move(saved.files), std::move(base));
  job.save = [&](const train::State& now) { saver.save(now); };
  job.sample = [&] { return sampler->sample(model, state.weights, frozen, device, *session); };
  const auto meter = device.name() == "ane" ? engine::PowerMeter::open() : nullptr;
  if (meter) job.read_watts = [&] { return meter->read(engine::PowerMeter::Clock::now()); };

  try {
    const train::Outcome outcome = train::run(job, *session, state, folder->metrics(), hooks);
    saver.finish(state);
    const bool stopped = outcome == train::Outcome::kStopped;
    info.state = stopped ? train::RunState::kInterrupted : train::RunState::kFinished;
    record_end(*folder, info, hooks.notify);
    return {state.progress, device.name(), stopped};
  } catch (const std::exception& failure) {
    info.state = train::RunState::kFailed;
    info.error = failure.what();
    record_end(*folder, info, ignore_notice);
    throw;
  }
}

}  // namespace

TrainResult train_model(const TrainOptions& options, const TrainHooks& hooks) {
  train::Ranks alone;
  return train_model(options, hooks, alone);
}

TrainResult train_model(const TrainOptions& options, const TrainHooks& hooks, train::Ranks& ranks) {
  TrainResult result;
  ranks.together([&] { result = train_rank(options, hooks, ranks); });
  return result;
}

}  // namespace propane::commands
