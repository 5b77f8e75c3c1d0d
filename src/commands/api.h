// What the commands do, with no flags and no printing. Each throws Error or DeviceError.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "commands/data_options.h"
#include "commands/device.h"
#include "commands/lora_options.h"
#include "text/tokenizer.h"
#include "train/trainer.h"

namespace propane::commands {

// For settings.sample_every.
struct SampleOptions {
  std::string prompt;  // Empty stands for the BOS, or else a line end.
  int64_t tokens = 128;
  double temperature = 0.8;

  bool operator==(const SampleOptions&) const = default;
};

struct TrainOptions {
  std::string model;
  std::string tokenizer;  // Empty for the model's own.
  std::filesystem::path data;
  DataOptions reading;
  std::filesystem::path out;
  std::filesystem::path trace;  // Empty for none.
  DeviceOptions device;
  LoraOptions lora;
  train::Settings settings;
  SampleOptions sample;
  // Takes the place of the schedule's peak. Empty for one that suits the model.
  std::optional<double> learning_rate;
  std::optional<int64_t> steps;  // Or epochs, or else one of the defaults below.
  std::optional<double> epochs;
  std::optional<int64_t> seq_len;
  double val_fraction = 0.1;
  double residual_scale = 1;
  std::optional<double> loss_scale;  // To start from.
  bool resume = false;
  bool overwrite = false;

  // The flags that were given, by name less the dashes, as they were typed.
  std::map<std::string, std::string> given;
  // Gives one more, if there is such a flag. Resuming needs it for those that were left out.
  void (*set_flag)(TrainOptions&, const std::string& name, const std::string& value) = nullptr;
};

inline constexpr int64_t kDefaultSteps = 1000;
inline constexpr double kFineTuningEpochs = 3;  // With more, a model learns its data by heart.
inline constexpr double kDefaultLearningRate = 3e-4;
// For every weight of a trained model: larger steps undo what it knows.
inline constexpr double kFineTuningLearningRate = 2e-5;

struct TrainStart {
  std::string model;
  std::string data;
  std::string device;      // For people.
  int64_t parameters = 0;  // That are trained.
  int64_t frozen_parameters = 0;
  double learning_rate = 0;
  int64_t train_tokens = 0;
  int64_t val_tokens = 0;
  int64_t tokens_per_step = 0;
  int64_t steps_done = 0;
  int64_t steps = 0;
};

struct TrainHooks : train::Hooks {
  // Until it is called, nothing on disk has changed.
  std::function<void(const TrainStart&)> on_start = [](const TrainStart&) {};
  // The folder is now this run's, and a monitor::RunReader can follow it.
  std::function<void()> on_folder_ready = [] {};
};

struct TrainResult {
  train::Progress progress;
  std::string device;
  bool stopped = false;  // By should_stop. The run is saved either way.
};

TrainResult train_model(const TrainOptions& options, const TrainHooks& hooks = {});
// One rank's part of a run. Only rank 0 touches `out` or calls on_folder_ready, and a failure on
// any rank is thrown on all.
TrainResult train_model(const TrainOptions& options, const TrainHooks& hooks, train::Ranks& ranks);

struct EvalOptions {
  std::string model;
  std::string tokenizer;
  std::filesystem::path data;
  DataOptions reading;
  DeviceOptions device;
  std::optional<int64_t> seq_len;
  std::optional<int64_t> batch_size;
  int64_t seed = 0;
};

struct EvalResult {
  double loss = 0;
  int64_t tokens = 0;
  std::string device;
  std::optional<Int8Share> int8;  // On an engine.
};

// `on_progress` gets the windows done and their total.
EvalResult evaluate_model(const EvalOptions& options, const Notify& notify = ignore_notice,
                          const std::function<void(int64_t, int64_t)>& on_progress = {});

// With no BOS or EOS, and line ends as they are. One of `model` and `tokenizer` may be empty.
std::vector<int32_t> tokenize_file(const std::string& model, const std::string& tokenizer,
                                   const std::filesystem::path& file,
                                   const Notify& notify = ignore_notice);

struct RowsOptions {
  std::string model;  // As for tokenize_file, with the next.
  std::string tokenizer;
  std::filesystem::path file;
  DataOptions reading;
  std::optional<int64_t> seq_len;  // Empty to cut nothing.
};

struct TokenizedRow {
  int64_t line = 0;
  std::string text;  // Before it was tokenized, framed and cut.
  std::vector<int32_t> ids;
  std::vector<bool> is_target;
};

// Visits the rows of a file as training would see them, those with no target too, but only once all
// of them have proved good. The tokenizer is there to decode them.
void tokenize_rows(const RowsOptions& options, const Notify& notify,
                   const std::function<void(const TokenizedRow&, const text::Tokenizer&)>& visit);

}  // namespace propane::commands
