// Sets up a run. Whatever can be wrong with the input is found before anything is written.
#include <fmt/ranges.h>

#include <cmath>
#include <exception>

#include "base/checksum.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/staged_folder.h"
#include "commands/adapter_source.h"
#include "commands/data_source.h"
#include "commands/endings.h"
#include "commands/live_sampler.h"
#include "commands/model_source.h"
#include "commands/saver.h"
#include "commands/tokenizer_source.h"
#include "commands/train.h"
#include "commands/train_checks.h"
#include "commands/wording.h"
#include "engine/ane/power.h"
#include "engine/ane/stay_awake.h"
#include "formats/base_model.h"
#include "model/config_json.h"
#include "model/decoder.h"
#include "runtime/trace_file.h"
#include "train/adapters.h"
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

void warn_of_warmup(const train::Job& job, const Notify& notify) {
  if (job.settings.schedule.warmup > job.steps) {
    notify(fmt::format(
        "--warmup {} is longer than the run, which ends at step {} without reaching --lr",
        job.settings.schedule.warmup, job.steps));
  }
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

// The session writes the file for as long as it lives.
void start_trace(const TrainOptions& options, const Device& device, runtime::Session& session,
                 const Notify& notify) {
  const Backend backend = device.backend(session);
  const std::string_view track = backend == Backend::kCpu   ? ""
                                 : backend == Backend::kEmu ? "emulator"
                                 : backend == Backend::kAne ? "Neural Engine"
                                                            : name_of(backend);
  const auto file = std::make_shared<runtime::TraceFile>(options.trace, device.describe(backend),
                                                         std::string(track), notify);
  session.timeline().listen([file](std::span<const runtime::Span> spans) { file->add(spans); });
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

// A checkpoint's scale holds, unless the device has changed between one that scales and one that
// does not.
void choose_loss_scale(const TrainOptions& options, const runtime::Session& session,
                       train::Progress& progress, const Notify& notify) {
  if (!session.scales_loss()) {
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
    notify(message_of(error));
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
  if (options.lora_flag() != nullptr && source.is_random() && !resumes) {
    throw Error(
        "{}: {} has random weights, which LoRA would leave as they are; give a trained "
        "model's folder or hub name, or leave the flag out to train every weight",
        options.lora_flag(), source.name);
  }
  source.adapter = options.adapter;
  std::optional<formats::Adapter> adapter =
      read_adapter(source, options.settings.seed, hooks.notify);
  if (adapter) options.lora.follow(adapter->lora());
  source.config.residual_scale = static_cast<float>(options.residual_scale);
  TokenizerSource tokenizer(options.tokenizer, &source, hooks.notify,
                            options.reading.as_version1
                                ? TokenizerSource::Rules::kTokenizerJsonAlone
                                : TokenizerSource::Rules::kCurrent);
  tokenizer.resize_preset(source);
  std::optional<model::Lora> lora = options.lora.resolve(source.config);
  DataSource reader(options.data, options.reading, tokenizer, &source, hooks.notify);
  if (!options.val_data.empty()) reader.validate_on(options.val_data);
  const Device device = open_device(options.device, hooks.notify);
  const train::Settings& settings = options.settings;
  compiler::Request request = device.request(compiler::Goal::kGradients, settings.batch_size);
  if (lora) lora->dropout = options.lora_dropout;
  request.adapter_dropout = static_cast<float>(options.lora_dropout);
  const auto check_fit = [&] {
    device.check_fit(model::build_decoder(source.config, lora), request,
                     lora ? source.least_dtype() : DType::kF32);
  };
  // Reading the data may take long, so this comes first unless the rows decide the length.
  if (options.seq_len || !reader.has_rows())
    request.seq = source.sequence_length(options.seq_len, hooks.notify);
  if (!reader.has_rows()) {
    train::Rows::check_size(request.rows, request.seq);
    check_fit();
  }
  if (ranks.leads()) {
    check_outputs(options, source, tokenizer, reader);
    if (!folder) {
      folder.emplace(options.out,
                     options.overwrite ? train::Existing::kOverwrite : train::Existing::kRefuse);
    }
    check_writable_folder(options.out);
  }
  const TrainingData data = reader.for_training(options.seq_len, options.val_fraction);
  const int64_t seq = data.train.seq();
  const int64_t at_once = train::Rows::batches_at_once(data.train, request.rows, settings.accum);
  train::Rows::describe(data.train, data.validation, settings.order(), at_once * request.rows,
                        request);
  if (reader.has_rows()) check_fit();
  std::vector<int32_t> ends = data.taught;
  std::ranges::copy(taught_to_adapter(source, tokenizer), std::back_inserter(ends));
  SavedModel saved = describe_saved_model(source, tokenizer, source.config, ends);
  reader.write_chat_settings(saved.files);

  // From here on, the options hold what their defaults came to.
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
    budget = std::max<int64_t>(budget / seq, 1) * data.validation->mean_length();
  }
  options.steps = job.steps = count_steps(options, source, job);
  options.epochs.reset();
  options.seq_len = seq;
  if (lora) options.lora = {lora->rank, lora->alpha, lora->targets};

  std::optional<LiveSampler> sampler;
  if (ranks.leads() && job.settings.sample_every > 0) {
    sampler.emplace(options, source, tokenizer, reader, data, ends, hooks);
  }

  const Frozen frozen = lora ? source.weights(options.settings.seed) : Frozen{};
  if (lora && !options.reading.as_version1) {
    lora->tokens = formats::untrained_tokens(source.config, frozen.read, data.taught);
    if (!lora->tokens.empty()) {
      hooks.notify(fmt::format("the base never learned end token {}, so its rows are trained too",
                               fmt::join(lora->tokens, ", ")));
    }
  }
  std::string start = source.fingerprint();
  if (adapter) {
    adapter->add_tokens(lora->tokens);
    lora->tokens = adapter->lora().tokens;
    start += ", with an --adapter of " + fingerprint(MappedFile(adapter->weights_file()).bytes());
  }
  const graph::Model model = model::build_decoder(source.config, lora);
  saved.config.max_positions = std::max(saved.config.max_positions, seq);
  const train::Recipe recipe = make_recipe(
      options, saved.config,
      {{"model", start}, {"tokenizer", tokenizer.fingerprint()}, {"data", data.fingerprint}},
      rows_per_step(job));
  if (ranks.size() > 1) {
    JsonValue facts = list_shared_facts(options, recipe);
    if (job.validation) facts["the validation data"] = train::fingerprint_windows(*job.validation);
    train::require_same(ranks, facts);
  }
  train::State state(model.parameters());
  if (ranks.leads() && !folder->restore(recipe, state, hooks.notify)) {
    if (adapter) {
      adapter->load(model.parameters(), frozen.read, state.weights.all());
    } else if (lora) {
      train::initialize_adapters(job.settings.seed, state.weights);
    } else {
      source.load(job.settings.seed, state.weights);
    }
  }
  adapter.reset();
  if (state.progress.step > job.steps) {
    throw Error("{}: is at step {}, past the {} asked for; raise --steps, or choose another --out",
                options.out.string(), state.progress.step, job.steps);
  }
  train::share_state(ranks, state);

  warn_of_warmup(job, hooks.notify);
  runtime::WeightStore weights(model, state.weights, frozen);
  if (state.progress.loss_scale) request.peaks = state.peaks;
  // A run that has been on an engine goes on as an unbroken one would, with no second fp16 check
  // and no race.
  train::Rows typical(settings.batch_size, request.seq, at_once);
  auto session =
      state.progress.loss_scale
          ? device.open(weights, request)
          : device.open(weights, request, first_tokens(job.train),
                        typical.draw(job.train, settings.order(), 0, at_once, settings.batch_size));
  const auto replace_session = [&](const auto& open) {
    const runtime::Timeline::Listener listener = session->timeline().listener();
    session.reset();
    session = open();
    session->timeline().listen(listener);
    if (!session->scales_loss()) state.progress.loss_scale.reset();
  };
  const auto move_to_host = [&](const std::string& when) {
    hooks.notify("--device auto goes on with cpu" + when);
    replace_session([&] { return device.open_on_host(weights, request); });
  };
  if (ranks.any(!session->uses_engine()) && device.may_leave(*session))
    move_to_host(", which another rank took");
  job.has_fallback = device.may_leave(*session);
  state.peaks =
      session->scales_loss() ? session->schedule().decisions.request.peaks : compiler::Peaks();
  const Backend backend = device.backend(*session);
  std::string device_name(name_of(backend));
  check_same_device(ranks, device_name, *session, hooks.notify);
  choose_loss_scale(options, *session, state.progress, hooks.notify);

  const int64_t tokens_per_step = rows_per_step(job) * data.train.mean_length();
  const std::string description =
      device.describe(backend) + (ranks.size() > 1 ? fmt::format(", {} ranks", ranks.size()) : "");
  hooks.on_start({.model = options.model,
                  .data = options.data,
                  .device = description,
                  .parameters = std::ssize(state.weights.all()),
                  .frozen_parameters = total_elements(model.frozen()),
                  .learning_rate = *rate,
                  .train_tokens = data.train.token_count(),
                  .val_tokens = data.validation ? data.validation->token_count() : 0,
                  .tokens_per_step = tokens_per_step,
                  .steps_done = state.progress.step,
                  .steps = job.steps,
                  .is_emulated = is_emulated(device_name)});
  if (const auto& best = state.progress.best;
      best && job.validation && best->windows != job.settings.val_windows(*job.validation)) {
    throw Error(
        "--val-tokens: is not the run's own, so no loss could be compared with its best; leave the "
        "flag out");
  }
  const engine::StayAwake awake("propane is training");
  const auto with_new_plans = [&](const std::function<train::Outcome()>& go_on) {
    train::Outcome outcome = go_on();
    for (; outcome == train::Outcome::kOutgrown; outcome = go_on()) {
      hooks.notify(
          fmt::format("step {}: the weights have outgrown the engine's scales; compiling anew",
                      state.progress.step));
      request.peaks = state.peaks = device::find_peaks(weights);
      replace_session([&] { return device.open(weights, request); });
      if (ranks.size() == 1 && !session->uses_engine()) return train::Outcome::kNeedsFallback;
      if (ranks.any(!session->uses_engine() || session->is_outgrown())) {
        throw Refusal(fmt::format("step {}: the weights are too large for the engine's fp16",
                                  state.progress.step),
                      {{Setting::kDevice, "cpu"}, {Setting::kLearningRate, "", "a lower"}});
      }
    }
    return outcome;
  };
  if (!ranks.leads()) {
    const bool stopped = with_new_plans([&] {
                           return train::follow(job, *session, state, hooks);
                         }) == train::Outcome::kStopped;
    return {state.progress, device_name, stopped};
  }

  folder->begin(state.progress, hooks.notify);
  if (!options.trace.empty()) start_trace(options, device, *session, hooks.notify);
  train::RunInfo info{
      .model = options.model,
      .device = device_name,
      .description = description,
      .parameters = std::ssize(state.weights.all()),
      .model_parameters = total_elements(lora ? model.frozen() : model.parameters()),
      .steps = job.steps,
      .tokenizer = tokenizer.fingerprint(),
      .val_bytes_per_token = val_bytes_per_token(job, tokenizer),
      .settings = list_settings(options, device_name),
      .config = model::shaping_fields(saved.config)};
  folder->write_info(info);
  hooks.on_folder_ready();

  std::optional<Base> base;
  if (lora) {
    base = {.adapter = formats::describe_adapter(source.config, *lora, source.folder, frozen.read),
            .parameters = model.frozen(),
            .read = frozen.read,
            .check_unchanged = [&] { check_base_unchanged(source); },
            .merges = options.merges};
  }
  Saver saver(*folder, recipe, std::move(saved.files), std::move(base),
              ModelCard(source, options.data, options.merges));
  job.save = [&](const train::State& now) { saver.save(now); };
  job.save_best = [&](const train::State& now) { saver.save_best(now); };
  job.sample = [&] { return sampler->sample(*session); };
  const auto meter = backend == Backend::kAne ? engine::PowerMeter::open() : nullptr;
  if (meter) job.read_watts = [&] { return meter->read(engine::PowerMeter::Clock::now()); };

  try {
    const auto go_on = [&] { return train::run(job, *session, state, folder->metrics(), hooks); };
    train::Outcome outcome = with_new_plans(go_on);
    if (outcome == train::Outcome::kNeedsFallback) {
      move_to_host(fmt::format(" after step {}", state.progress.step));
      job.has_fallback = false;
      job.read_watts = nullptr;
      info.device = device_name = name_of(Backend::kCpu);
      info.description = device.describe(Backend::kCpu);
      info.settings = list_settings(options, device_name);
      folder->write_info(info);
      outcome = go_on();
    }
    saver.finish(state);
    const bool stopped = outcome == train::Outcome::kStopped;
    info.state = stopped ? train::RunState::kInterrupted : train::RunState::kFinished;
    record_end(*folder, info, hooks.notify);
    if (!stopped) explain_end(job, state.progress, hooks.notify);
    return {state.progress, device_name, stopped};
  } catch (const std::exception& failure) {
    info.state = train::RunState::kFailed;
    info.error = message_of(failure);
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
  // The ranks send each other their errors as text.
  ranks.together([&] { with_wording([&] { result = train_rank(options, hooks, ranks); }); });
  return result;
}

}  // namespace propane::commands
