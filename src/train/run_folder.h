// The folder that a run writes: a Hugging Face model, its checkpoints, its log, its adapter and its
// best model.
#pragma once

#include <filesystem>
#include <optional>

#include "base/folder_lock.h"
#include "train/best_folder.h"
#include "train/checkpoint.h"
#include "train/metrics.h"
#include "train/run_info.h"

namespace propane::train {

// Says what to do about a run that is in the folder already.
enum class Existing { kRefuse, kResume, kOverwrite };

// Changes nothing on disk before begin(). From then on, a kill at any moment leaves a folder that
// can be resumed.
class RunFolder {
 public:
  static constexpr std::string_view kMetrics = "metrics.jsonl";
  static constexpr std::string_view kInfo = "propane-run.json";
  static constexpr std::string_view kAdapter = "adapter";

  // Throws Error if another process is writing there, or if `existing` forbids what it finds.
  RunFolder(std::filesystem::path path, Existing existing);

  // Names the files that make up a model in a run's folder, the weights first.
  static std::vector<std::string> model_names(const std::filesystem::path& folder);
  // Lists the model's names, and the other names that a run may write or remove.
  static std::vector<std::string> entry_names(const std::filesystem::path& folder);
  static bool holds_run(const std::filesystem::path& folder);

  // When resuming, gives the header of the newest checkpoint that is whole. Throws Error if all are
  // damaged.
  std::optional<std::string> find_checkpoint(const Notify& notify);
  // Loads that checkpoint. Returns false if there was none.
  bool restore(const Recipe& recipe, State& state, const Notify& notify) const;

  // Makes the folder, and clears it of whatever comes after `progress`. The model of a run that is
  // being overwritten stays, until the first save replaces it and calls forget_old_model().
  void begin(const Progress& progress, const Notify& notify = ignore_notice);
  [[nodiscard]] bool holds_old_model() const;
  void forget_old_model() const;
  [[nodiscard]] MetricsLog& metrics() { return *metrics_; }
  [[nodiscard]] BestFolder best() const { return {path(), saved_best_step_}; }
  void write_info(const RunInfo& info) const;
  // Keeps the checkpoint before it, and no others. Call it before the model takes its place.
  void save_checkpoint(const Recipe& recipe, const State& state);
  // It follows the folder if that is renamed. Throws Error if it is deleted.
  [[nodiscard]] std::filesystem::path path() const;

 private:
  void claim();
  void match_best_to(const Progress& saved);
  [[nodiscard]] std::filesystem::path checkpoint_path(int64_t step) const;
  [[nodiscard]] std::vector<int64_t> checkpoint_steps() const;  // The newest comes first.

  std::filesystem::path path_;
  Existing existing_;
  std::optional<FolderLock> lock_;
  std::filesystem::path found_;
  std::optional<MetricsLog> metrics_;
  int64_t saved_best_step_ = 0;
};

}  // namespace propane::train
