// Trains a model, for `propane train` and the library alike.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "commands/shared_flags.h"
#include "train/checkpoint.h"
#include "train/trainer.h"

namespace propane::commands {

struct SampleOptions {
  std::string prompt;  // An empty prompt stands for the BOS, or else a line end.
  int64_t tokens = 128;
  double temperature = 0.8;

  bool operator==(const SampleOptions&) const = default;
};

struct TrainOptions {
  std::string model;
  std::string tokenizer;  // The default is the model's own.
  std::filesystem::path data;
  std::filesystem::path val_data;  // If it is empty, some of `data` is held out.
  DataOptions reading;
  std::filesystem::path out;
  std::filesystem::path trace;  // An empty path turns tracing off.
  DeviceOptions device;
  LoraOptions lora;
  std::filesystem::path adapter;  // Unless it is empty, LoRA starts from this one.
  double lora_dropout = 0;
  bool merges = true;  // With LoRA, a save writes the merged model too.
  train::Settings settings;
  SampleOptions sample;
  std::optional<int64_t> steps;  // Without it, epochs or a default below sets the length.
  std::optional<double> epochs;
  std::optional<int64_t> seq_len;
  double val_fraction = 0.1;
  double residual_scale = 1;
  std::optional<double> loss_scale;  // This is the initial scale.
  bool resume = false;
  bool overwrite = false;
  Given given;  // It includes the flags that a resumed run has inherited.

  // Returns the flag that asks for LoRA, or null.
  [[nodiscard]] const char* lora_flag() const {
    return !adapter.empty() ? "--adapter" : lora.rank > 0 ? "--lora-rank" : nullptr;
  }
};

inline constexpr int64_t kDefaultSteps = 1000;
inline constexpr double kFineTuningEpochs = 3;  // With more, a model learns its data by heart.
// Full fine-tuning takes small steps, because larger ones undo what the model knows.
inline constexpr double kFineTuningLearningRate = 2e-5;
inline constexpr double kMuonLearningRate = 3e-3;  // It is for random weights.

struct TrainStart {
  std::string model;
  std::string data;
  std::string device;      // This is a description for people to read.
  int64_t parameters = 0;  // This counts only those that are trained.
  int64_t frozen_parameters = 0;
  double learning_rate = 0;
  int64_t train_tokens = 0;
  int64_t val_tokens = 0;
  int64_t tokens_per_step = 0;
  int64_t steps_done = 0;
  int64_t steps = 0;
  bool is_emulated = false;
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
  bool stopped = false;  // should_stop ended the run. The run is saved either way.
};

// Throws Error or DeviceError.
TrainResult train_model(const TrainOptions& options, const TrainHooks& hooks = {});
// Runs one rank's part of a run. Only rank 0 touches `out` or calls on_folder_ready, and a failure
// on any rank is thrown on all.
TrainResult train_model(const TrainOptions& options, const TrainHooks& hooks, train::Ranks& ranks);

}  // namespace propane::commands
