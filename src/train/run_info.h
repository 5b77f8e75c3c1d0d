// propane-run.json: what a run is, and how it ended. A run can be resumed without it.
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace propane::train {

enum class RunState {
  kRunning,
  kFinished,
  kInterrupted,
  kFailed,
  // A reader works these out. They are never written.
  kKilled,   // It says that it is running, and no process holds the folder.
  kWaiting,  // There is no run yet.
  kUnknown,  // There is only a log.
};

std::string_view name_of(RunState state);

// Tells whether a device of this name is software that stands for an engine.
inline bool is_emulated(std::string_view device) { return device == "emu" || device == "stand-in"; }

struct RunInfo {
  RunState state = RunState::kRunning;
  std::string error;  // This says why the run failed.
  std::string model;
  std::string device;            // "cpu", "emu", "ane" or "stand-in".
  std::string description;       // It describes the device, for people.
  int64_t parameters = 0;        // This counts only those that are trained.
  int64_t model_parameters = 0;  // This counts the model's own, frozen or not, and no adapter's.
  int64_t steps = 0;             // The whole run has this many.
  std::string tokenizer;         // It is a fingerprint: losses compare only between equal ones.
  std::optional<double> val_bytes_per_token;  // This is a target's mean length in UTF-8.
  // The keys are flags without their dashes, and the values are as they would be typed.
  std::map<std::string, std::string> settings;
  std::map<std::string, std::string> config;  // These fields of config.json shape the model.

  // People upload runs and reports, so this copy keeps only the last part of each absolute path.
  [[nodiscard]] RunInfo shareable() const;
  [[nodiscard]] nlohmann::ordered_json as_json() const;  // It gives the shareable copy.
  // Throws Error.
  static RunInfo parse(std::string_view text, const std::string& source);
};

}  // namespace propane::train
