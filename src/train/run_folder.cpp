#include "train/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <thread>

#include "base/atomic_file.h"
#include "base/json_writer.h"
#include "formats/adapter.h"
#include "formats/hf_folder.h"

namespace propane::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kAdapter = "adapter";
constexpr std::string_view kCheckpoints = "checkpoint";
constexpr std::string_view kStepPrefix = "step-";
constexpr size_t kCheckpointsKept = 2;

std::vector<fs::path> list(const fs::path& folder) {
  if (!exists(folder)) return {};
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

}  // namespace

// On the folder itself, and dropped by the system however the process ends: nothing can go stale.
class RunFolder::Lock {
 public:
  explicit Lock(const fs::path& folder) : fd_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    // A file system that has no locks should still be usable.
    for (int tries = 0; fd_ >= 0 && flock(fd_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;) {
      // It may be only an onlooker, which holds the lock for a moment in is_held().
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      if (++tries < 25) continue;
      close(fd_);
      throw Error("{}: another run is writing there; stop it, or choose another --out",
                  folder.string());
    }
  }
  ~Lock() {
    if (fd_ >= 0) close(fd_);
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  int fd_;
};

RunFolder::RunFolder(fs::path path, Existing existing)
    : path_(std::move(path)), existing_(existing) {
  if (exists(path_)) claim();
}

RunFolder::~RunFolder() = default;

std::vector<std::string_view> RunFolder::entry_names() {
  std::vector<std::string_view> names = {kMetrics, kInfo, kCheckpoints, kAdapter};
  names.insert(names.begin(), formats::hf_file_names().begin(), formats::hf_file_names().end());
  return names;
}

std::optional<bool> RunFolder::is_held(const fs::path& folder) {
  const int fd = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) return false;
  const int cause = flock(fd, LOCK_SH | LOCK_NB) == 0 ? 0 : errno;
  close(fd);
  if (cause != 0 && cause != EWOULDBLOCK) return std::nullopt;
  return cause == EWOULDBLOCK;
}

void RunFolder::claim() {
  if (!is_directory(path_)) {
    throw Error("{}: is not a folder; choose another --out", path_.string());
  }
  lock_ = std::make_unique<Lock>(path_);
  const auto holds = [&](const fs::path& name) { return exists(symlink_status(path_ / name)); };
  if (existing_ == Existing::kRefuse) {
    for (const std::string_view name : entry_names()) {
      if (!holds(name)) continue;
      throw Error(
          "{}: already holds a run or a model ({}); add --resume to continue it or --overwrite to "
          "replace it, or choose another --out",
          path_.string(), name);
    }
  }
  // A run writes its checkpoint first, so such a model is not one that was cut short.
  const std::span<const std::string_view> model_files = formats::hf_file_names();
  if (existing_ == Existing::kResume && checkpoint_steps().empty() &&
      (std::any_of(model_files.begin(), model_files.end(), holds) ||
       holds(kAdapter / fs::path(formats::kAdapterWeightsFile)))) {
    throw Error(
        "{}: holds a model but no checkpoint to resume from; give it as --model with another "
        "--out, or use --overwrite to replace it",
        path_.string());
  }
}

bool RunFolder::restore(const Recipe& recipe, State& state, const Notify& notify) const {
  if (existing_ != Existing::kResume) return false;
  const std::vector<int64_t> steps = checkpoint_steps();
  for (const int64_t step : steps) {
    try {
      read_checkpoint(checkpoint_path(step), recipe, state, notify);
      return true;
    } catch (const DamagedCheckpoint& damage) {
      if (step == steps.back()) {
        throw Error(
            "{}, and there is none before it; restore a copy, or give {} as --model with "
            "another --out",
            damage.what(), path_.string());
      }
      notify(fmt::format("{}; trying the checkpoint before it", damage.what()));
    }
  }
  return false;
}

void RunFolder::begin(int64_t step) {
  if (!lock_) {
    make_folder(path_);
    if (existing_ == Existing::kResume) existing_ = Existing::kRefuse;  // There was nothing then.
    claim();
  }
  if (access(path_.c_str(), W_OK) != 0) {
    throw Error("{}: cannot be written; choose another --out", path_.string());
  }
  const bool replace = existing_ == Existing::kOverwrite;
  const auto clear = [&](const fs::path& folder, std::span<const std::string_view> names) {
    for (const std::string_view name : names) {
      if (replace) remove(folder / name);
      remove((folder / name).concat(".tmp"));
    }
  };
  clear(path_, {&kInfo, 1});
  clear(path_, formats::hf_file_names());
  if (is_directory(adapter_path())) {
    clear(adapter_path(), formats::kAdapterFiles);
    rmdir(adapter_path().c_str());  // Only if that has left it empty.
  }
  for (const int64_t saved : checkpoint_steps()) {
    if (replace || saved > step) remove(checkpoint_path(saved));
  }
  for (const fs::path& file : list(path_ / kCheckpoints)) {
    if (file.string().ends_with(".ckpt.tmp")) remove(file);
  }
  metrics_.emplace(path_ / kMetrics, step);
  make_folder(path_ / kCheckpoints);
}

void RunFolder::write_info(const RunInfo& info) const {
  write_file(path_ / kInfo, json_page(info.as_json()));
}

void RunFolder::save_checkpoint(const Recipe& recipe, const State& state) {
  metrics_->sync();
  write_checkpoint(checkpoint_path(state.progress.step), recipe, state);
  const std::vector<int64_t> steps = checkpoint_steps();
  for (size_t i = kCheckpointsKept; i < steps.size(); ++i) remove(checkpoint_path(steps[i]));
}

fs::path RunFolder::adapter_path() const { return path_ / kAdapter; }

fs::path RunFolder::checkpoint_path(int64_t step) const {
  return path_ / kCheckpoints / fmt::format("{}{:08}.ckpt", kStepPrefix, step);
}

std::vector<int64_t> RunFolder::checkpoint_steps() const {
  std::vector<int64_t> steps;
  for (const fs::path& file : list(path_ / kCheckpoints)) {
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
