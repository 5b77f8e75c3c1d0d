// Sets up a run. Whatever can be wrong with the input is found before anything is written.
#include "commands/train.h"

#include <cmath>
#include <exception>

#include "base/error.h"
#include "base/staged_folder.h"
#include "commands/live_sampler.h"
#include "commands/saver.h"
#include "commands/train_checks.h"
#include "commands/train_inputs.h"
#include "commands/train_options.h"
#include "commands/train_session.h"
#include "commands/wording.h"
#include "engine/ane/power.h"
#include "engine/ane/stay_awake.h"
#include "formats/base_model.h"
#include "model/config_json.h"
#include "model/decoder.h"
#include "train/distributed/agreement.h"
#include "train/distributed/ranks.h"
#include "train/run_folder.h"

namespace propane::commands {
namespace {

constexpr double kMaxRows = 1e18;  // The number of a run's last row must fit in 64 bits.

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

double default_learning_rate(const TrainOptions& options, const ModelSource& source) {
  if (options.lora_flag() != nullptr) return train::kDefaultLearningRate;
  if (!source.is_random()) return kFineTuningLearningRate;
  return options.settings.optimizer == train::Optimizer::kMuon ? kMuonLearningRate
                                                               : train::kDefaultLearningRate;
}

// From here on, `options` holds what its defaults came to.
train::Job make_job(TrainOptions& options, const ModelSource& source, const TrainingData& data,
                    train::Ranks& ranks) {
  std::optional<double>& rate = options.settings.schedule.peak;
  rate = rate.value_or(default_learning_rate(options, source));
  train::Job job{.settings = options.settings,
                 .train = data.train,
                 .validation = data.validation,
                 .ranks = &ranks,
                 .how_to_resume = " (add --resume)",
                 .how_to_restart = " (add --overwrite)"};
  if (int64_t& budget = job.settings.val_tokens;
      options.reading.as_version1 && data.validation && budget > 0) {
    // The first release counted a row's padding, and its runs go on validating on the same rows.
    budget = std::max<int64_t>(budget / data.train.seq(), 1) * data.validation->mean_length();
  }
  options.steps = job.steps = count_steps(options, source, job);
  options.epochs.reset();
  options.seq_len = data.train.seq();
  return job;
}

// Returns whether there is a run to resume. Rank 0 then has its `folder`.
bool inherit_run(TrainOptions& options, std::optional<train::RunFolder>& folder,
                 train::Ranks& ranks, const Notify& notify) {
  std::string stored;
  if (ranks.leads() && options.resume && !options.overwrite) {
    folder.emplace(options.out, train::Existing::kResume);
    const std::optional<std::string> header = folder->find_checkpoint(notify);
    if (header) stored = read_stored_flags(options.out, *header);
  }
  stored = ranks.gather_text(stored).front();
  if (!stored.empty()) inherit_flags(stored, options);
  return !stored.empty();
}

void explain_end(const train::Job& job, const train::Progress& progress, const Notify& notify) {
  if (!progress.best) return;
  if (progress.step < job.steps) {
    notify(fmt::format("--patience {} ended the run at step {} of {}", job.settings.patience,
                       progress.step, job.steps));
  }
  if (progress.initial_val_loss && *progress.initial_val_loss < progress.best->val_loss) {
    notify(fmt::format(
        "no step beat the val_loss of {:.4f} that the model began with; try a lower --lr",
        *progress.initial_val_loss));
  }
}

// Returns the mean length in UTF-8 of the targets that a validation scores, by which losses under
// different tokenizers can be compared. A special token stands for no text.
std::optional<double> val_bytes_per_token(const train::Job& job, const TokenizerSource& tokenizer) {
  if (!job.validation || tokenizer.spec() == nullptr) return std::nullopt;
  std::vector<int64_t> lengths(tokenizer.get().size());
  for (int32_t id = 0; id < std::ssize(lengths); ++id)
    lengths[id] = std::ssize(tokenizer.get().decode(id));
  for (const text::AddedToken& token : tokenizer.spec()->added) {
    if (token.special) lengths[token.id] = 0;
  }
  const data::Windows& windows = *job.validation;
  const int64_t count = job.settings.val_windows(windows);
  std::vector<int32_t> inputs(windows.seq()), targets(windows.seq());
  int64_t bytes = 0, tokens = 0;
  for (int64_t i = 0; i < count; ++i) {
    windows.read(windows.spread(i, count), 0, inputs, targets);
    for (const int32_t id : targets) {
      if (id == data::kNoTarget) continue;
      ++tokens;
      bytes += id < std::ssize(lengths) ? lengths[id] : 0;
    }
  }
  if (bytes == 0) return std::nullopt;
  return static_cast<double>(bytes) / static_cast<double>(tokens);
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

Saver make_saver(const TrainOptions& options, const TrainInputs& inputs, const graph::Model& model,
                 const Frozen& frozen, train::RunFolder& folder, const train::Recipe& recipe,
                 formats::Files tokenizer) {
  const ModelSource& source = inputs.source;
  std::optional<Base> base;
  if (inputs.lora) {
    base = {.adapter =
                formats::describe_adapter(source.config, *inputs.lora, source.folder, frozen.read),
            .parameters = model.frozen(),
            .read = frozen.read,
            .check_unchanged = [&source] { check_base_unchanged(source); },
            .merges = options.merges};
  }
  return {folder, recipe, std::move(tokenizer), std::move(base), ModelCard(source, options)};
}

// The run's own result matters more than this record of it.
void record_end(const train::RunFolder& folder, const train::RunInfo& info, const Notify& notify) {
  try {
    folder.write_info(info);
  } catch (const Error& error) {
    notify(message_of(error));
  }
}

// Rank 0 takes the steps as the others do, and keeps `info` true in the run's folder.
TrainResult lead(const TrainOptions& options, const TrainHooks& hooks, train::Job job,
                 TrainSession& session, train::State& state, train::RunFolder& folder,
                 train::RunInfo info, Saver saver) {
  const auto record_device = [&] {
    info.device = session.device_name();
    info.description = session.describe();
    info.settings = list_settings(options, info.device);
    folder.write_info(info);
  };
  folder.begin(state.progress, hooks.notify);
  if (!options.trace.empty()) session.start_trace(options.trace);
  record_device();
  hooks.on_folder_ready();

  job.save = [&](const train::State& now) { saver.save(now); };
  job.save_best = [&](const train::State& now) { saver.save_best(now); };
  const auto meter = session.backend() == Backend::kAne ? engine::PowerMeter::open() : nullptr;
  if (meter) job.read_watts = [&] { return meter->read(engine::PowerMeter::Clock::now()); };
  try {
    const auto go_on = [&] {
      return train::run(job, session.get(), state, folder.metrics(), hooks);
    };
    train::Outcome outcome = session.run(go_on);
    if (outcome == train::Outcome::kNeedsFallback) {
      session.move_to_host(fmt::format(" after step {}", state.progress.step));
      job.has_fallback = false;
      job.read_watts = nullptr;
      record_device();
      outcome = go_on();
    }
    const bool stopped = outcome == train::Outcome::kStopped;
    info.state = stopped ? train::RunState::kInterrupted : train::RunState::kFinished;
    record_end(folder, info, hooks.notify);
    if (!stopped) explain_end(job, state.progress, hooks.notify);
    return {state.progress, info.device, stopped};
  } catch (const std::exception& failure) {
    info.state = train::RunState::kFailed;
    info.error = message_of(failure);
    record_end(folder, info, ignore_notice);
    throw;
  }
}

TrainResult train_rank(TrainOptions options, const TrainHooks& hooks, train::Ranks& ranks) {
  const Notify& notify = hooks.notify;
  std::optional<train::RunFolder> folder;
  const bool resumes = inherit_run(options, folder, ranks, notify);
  check_flags(options);
  TrainInputs inputs(options, resumes, notify);
  const Device device = open_device(options.device, notify);
  compiler::Request request = inputs.make_request(device);
  if (ranks.leads()) {
    check_outputs(options, inputs);
    if (!folder) {
      folder.emplace(options.out,
                     options.overwrite ? train::Existing::kOverwrite : train::Existing::kRefuse);
    }
    check_writable_folder(options.out);
  }

  const TrainingData data = inputs.read_data(device, request);
  SavedModel saved = inputs.describe_saved(data);
  train::Job job = make_job(options, inputs.source, data, ranks);
  std::optional<LiveSampler> sampler;
  if (ranks.leads() && job.settings.sample_every > 0) sampler.emplace(options, inputs, data, hooks);
  const Frozen frozen = inputs.freeze_base(data);
  const graph::Model model = model::build_decoder(inputs.source.config, inputs.lora);
  const train::Recipe recipe =
      make_recipe(options, saved.config, inputs.fingerprints(data), rows_per_step(job));
  check_same_job(options, recipe, job);

  train::State state(model.parameters());
  if (ranks.leads() && !folder->restore(recipe, state, notify))
    inputs.initialize(frozen, state.weights);
  inputs.adapter.reset();
  check_progress(options, job, state.progress, notify);
  train::share_state(ranks, state);

  runtime::WeightStore weights(model, state.weights, frozen);
  TrainSession session(options, device, weights, std::move(request), job, state, notify);
  job.has_fallback = device.may_leave(session.get());
  job.sample = [&] { return sampler->sample(session.get()); };
  const int64_t trained = std::ssize(state.weights.all());
  hooks.on_start({.model = options.model,
                  .data = options.data,
                  .device = session.describe(),
                  .parameters = trained,
                  .frozen_parameters = total_elements(model.frozen()),
                  .learning_rate = *job.settings.schedule.peak,
                  .train_tokens = data.train.token_count(),
                  .val_tokens = data.validation ? data.validation->token_count() : 0,
                  .tokens_per_step = rows_per_step(job) * data.train.mean_length(),
                  .steps_done = state.progress.step,
                  .steps = job.steps,
                  .is_emulated = train::is_emulated(session.device_name())});
  const engine::StayAwake awake("propane is training");
  if (!ranks.leads()) {
    const train::Outcome outcome =
        session.run([&] { return train::follow(job, session.get(), state, hooks); });
    return {state.progress, session.device_name(), outcome == train::Outcome::kStopped};
  }
  train::RunInfo info{.model = options.model,
                      .parameters = trained,
                      .model_parameters = inputs.lora ? total_elements(model.frozen()) : trained,
                      .steps = job.steps,
                      .tokenizer = inputs.tokenizer.fingerprint(),
                      .val_bytes_per_token = val_bytes_per_token(job, inputs.tokenizer),
                      .config = model::shaping_fields(saved.config)};
  return lead(options, hooks, job, session, state, *folder, std::move(info),
              make_saver(options, inputs, model, frozen, *folder, recipe, std::move(saved.files)));
}

}  // namespace

TrainResult train_model(const TrainOptions& options, const TrainHooks& hooks) {
  train::Ranks alone;
  return train_model(options, hooks, alone);
}

TrainResult train_model(const TrainOptions& options, const TrainHooks& hooks, train::Ranks& ranks) {
  TrainResult result;
  // The ranks send each other their errors as text.
  ranks.together([&] { with_wording([&] { result = train_rank(options, hooks, ranks); }); });
  return result;
}

}  // namespace propane::commands
