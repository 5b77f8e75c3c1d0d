// The folder that a run writes: a Hugging Face model, its checkpoints, its log and its adapter.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "train/checkpoint.h"
#include "train/metrics.h"
#include "train/run_info.h"

namespace propane::train {

// What to do about a run that is in the folder already.
enum class Existing { kRefuse, kResume, kOverwrite };

// Changes nothing on disk before begin(). From then on, a kill at any moment leaves a folder that
// can be resumed.
class RunFolder {
 public:
  static constexpr std::string_view kMetrics = "metrics.jsonl";
  static constexpr std::string_view kInfo = "propane-run.json";

  // Throws Error if another process is writing there, or if `existing` forbids what it finds.
  RunFolder(std::filesystem::path path, Existing existing);
  ~RunFolder();

  // The names in the folder that a run may write or remove.
  static std::vector<std::string_view> entry_names();
  // Whether a run is writing there. Empty if the file system has no locks.
  static std::optional<bool> is_held(const std::filesystem::path& folder);

  // When resuming, loads the newest checkpoint that is whole. Returns false if there is none to
  // load; throws Error if all are damaged.
  bool restore(const Recipe& recipe, State& state, const Notify& notify) const;

  // Makes the folder, and clears it of whatever comes after `step`.
  void begin(int64_t step);
  [[nodiscard]] MetricsLog& metrics() { return *metrics_; }
  void write_info(const RunInfo& info) const;
  // Keeps the checkpoint before it, and no others. Call it before writing the model or the adapter.
  void save_checkpoint(const Recipe& recipe, const State& state);
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path adapter_path() const;

 private:
  class Lock;

  void claim();
  [[nodiscard]] std::filesystem::path checkpoint_path(int64_t step) const;
  [[nodiscard]] std::vector<int64_t> checkpoint_steps() const;  // Newest first.

  std::filesystem::path path_;
  Existing existing_;
  std::unique_ptr<Lock> lock_;
  std::optional<MetricsLog> metrics_;
};

}  // namespace propane::train
