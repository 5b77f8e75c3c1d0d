#include "train/run_folder.h"

#include <algorithm>
#include <charconv>

#include "base/atomic_file.h"
#include "base/json_writer.h"
#include "base/refusal.h"
#include "formats/folder_contents.h"

namespace propane::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCheckpoints = "checkpoint";
constexpr std::string_view kStepPrefix = "step-";
// While this file is there, the folder's model is still that of a run which is being overwritten.
constexpr std::string_view kOldModelMark = "checkpoint/old-model";
constexpr size_t kCheckpointsKept = 2;

std::vector<fs::path> list(const fs::path& folder) {
  if (!exists(folder)) return {};
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

}  // namespace

RunFolder::RunFolder(fs::path path, Existing existing)
    : path_(std::move(path)), existing_(existing) {
  if (exists(path_)) claim();
}

std::vector<std::string> RunFolder::model_names(const fs::path& folder) {
  std::vector<std::string> names = formats::model_file_names(folder);
  for (const std::string& name : formats::model_file_names(folder / kAdapter)) {
    names.push_back(kAdapter / fs::path(name));
  }
  return names;
}

std::vector<std::string> RunFolder::entry_names(const fs::path& folder) {
  std::vector<std::string> names = model_names(folder);
  for (const std::string_view name : {kMetrics, kInfo, kCheckpoints}) names.emplace_back(name);
  for (const std::string& name : formats::model_file_names(folder / BestFolder::kName)) {
    names.push_back(BestFolder::kName / fs::path(name));
  }
  return names;
}

bool RunFolder::holds_run(const fs::path& folder) {
  return exists(folder / kInfo) || exists(folder / kCheckpoints);
}

void RunFolder::claim() {
  if (!is_directory(path_)) {
    throw Refusal(path_.string() + ": is not a folder", {another_output()});
  }
  lock_.emplace(path_);
  BestFolder::check_is_own(path_);
  const auto holds = [&](const fs::path& name) { return exists(symlink_status(path_ / name)); };
  if (existing_ == Existing::kRefuse) {
    for (const std::string& name : entry_names(path_)) {
      if (!holds(name)) continue;
      throw Refusal(fmt::format("{}: already holds a run or a model ({})", path_.string(), name),
                    {advise("add", Setting::kResume, "to continue it"),
                     advise("add", Setting::kOverwrite, "to replace it"), another_output()});
    }
  }
  // A run writes its checkpoint first, so such a model is not one that was cut short.
  if (existing_ == Existing::kResume && checkpoint_steps().empty() && !holds_old_model() &&
      std::ranges::any_of(model_names(path_), holds)) {
    throw Refusal(path_.string() + ": holds a model but no checkpoint to resume from",
                  {advise("give it as", Setting::kModel, "to a run in another folder"),
                   {Setting::kOverwrite, "to replace it"}});
  }
}

std::optional<std::string> RunFolder::find_checkpoint(const Notify& notify) {
  if (existing_ != Existing::kResume) return std::nullopt;
  const std::vector<int64_t> steps = checkpoint_steps();
  for (const int64_t step : steps) {
    try {
      std::string header = read_checkpoint_header(checkpoint_path(step));
      found_ = checkpoint_path(step);
      return header;
    } catch (const DamagedCheckpoint& damage) {
      if (step == steps.back()) {
        throw Refusal(
            fmt::format("{}, and there is none before it", damage.what()),
            {advise("restore a copy"), advise("give " + path_.string() + " as", Setting::kModel,
                                              "to a run in another folder")});
      }
      notify(fmt::format("{}; trying the checkpoint before it", damage.what()));
    }
  }
  return std::nullopt;
}

bool RunFolder::restore(const Recipe& recipe, State& state, const Notify& notify) const {
  if (!found_.empty()) read_checkpoint(found_, recipe, state, notify);
  return !found_.empty();
}

void RunFolder::begin(const Progress& progress, const Notify& notify) {
  if (!lock_) {
    make_folder(path_);
    if (existing_ == Existing::kResume) existing_ = Existing::kRefuse;  // There was nothing then.
    claim();
  }
  const fs::path folder = path();
  make_folder(folder / kCheckpoints);
  const bool replace = existing_ == Existing::kOverwrite;
  if (replace) write_file(folder / kOldModelMark, "");
  for (const std::string& name : entry_names(folder)) remove((folder / name).concat(".tmp"));
  for (const int64_t saved : checkpoint_steps()) {
    if (replace || saved > progress.step) remove(checkpoint_path(saved));
  }
  for (const fs::path& file : list(folder / kCheckpoints)) {
    if (file.string().ends_with(".ckpt.tmp")) remove(file);
  }
  if (replace) remove(folder / kInfo);
  metrics_.emplace(folder / kMetrics, progress.step);
  if (!replace) BestFolder(folder, progress.best ? progress.best->step : 0).set_aside(notify);
  match_best_to(progress);
}

void RunFolder::match_best_to(const Progress& saved) {
  saved_best_step_ = saved.best ? saved.best->step : 0;
  best().match_checkpoint();
}

void RunFolder::write_info(const RunInfo& info) const {
  write_file(path() / kInfo, json_page(info.as_json()));
}

void RunFolder::save_checkpoint(const Recipe& recipe, const State& state) {
  metrics_->sync();
  write_checkpoint(checkpoint_path(state.progress.step), recipe, state);
  const std::vector<int64_t> steps = checkpoint_steps();
  for (size_t i = kCheckpointsKept; i < steps.size(); ++i) remove(checkpoint_path(steps[i]));
  match_best_to(state.progress);
}

bool RunFolder::holds_old_model() const { return exists(path() / kOldModelMark); }

void RunFolder::forget_old_model() const {
  std::error_code not_empty;
  remove(path() / kAdapter, not_empty);
  remove(path() / kOldModelMark);
}

fs::path RunFolder::path() const { return lock_ ? lock_->folder() : path_; }

fs::path RunFolder::checkpoint_path(int64_t step) const {
  return path() / kCheckpoints / fmt::format("{}{:08}.ckpt", kStepPrefix, step);
}

std::vector<int64_t> RunFolder::checkpoint_steps() const {
  std::vector<int64_t> steps;
  for (const fs::path& file : list(path() / kCheckpoints)) {
    const std::string name = file.filename().string();
    if (!name.starts_with(kStepPrefix)) continue;
    int64_t step = 0;
    std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
    if (checkpoint_path(step).filename() == name) steps.push_back(step);
  }
  std::sort(steps.rbegin(), steps.rend());
  return steps;
}

}  // namespace propane::train
