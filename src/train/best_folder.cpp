#include "train/best_folder.h"

#include <algorithm>
#include <vector>

#include "base/atomic_file.h"
#include "base/mapped_file.h"
#include "base/refusal.h"
#include "base/staged_folder.h"
#include "formats/folder_contents.h"

namespace propane::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMark = ".written-by-propane";  // People keep folders called best too.
constexpr std::string_view kHeldPrefix = ".step-";
constexpr std::string_view kAsidePrefix = "best-before-resume-";

std::vector<fs::path> list(const fs::path& folder) {
  std::error_code absent;
  return {fs::directory_iterator(folder, absent), fs::directory_iterator()};
}

}  // namespace

void BestFolder::check_is_own(const fs::path& run) {
  const fs::path path = run / kName;
  if (!exists(symlink_status(path)) || exists(path / kMark)) return;
  if (is_directory(symlink_status(path)) && fs::is_empty(path)) return;
  throw Refusal(path.string() + ": is where a run keeps its best model, and holds something else",
                {advise("rename it"), another_output()});
}

void BestFolder::replace(std::string_view weights,
                         const std::function<void(const fs::path&)>& write) const {
  check_is_own(path_.parent_path());
  if (!exists(path_ / kMark)) fs::remove(path_);  // So the folder appears whole, with its mark.
  StagedFolder staged(path_, {std::string(weights)}, {}, /*overwrite=*/true);
  write(staged.path());
  write_file(staged.path() / kMark, "");
  if (saved_step_ > 0 && exists(path_ / weights) && !exists(held())) {
    make_folder(held());
    std::error_code unsupported;
    create_hard_link(path_ / weights, held() / weights, unsupported);
    if (unsupported) rename(path_ / weights, held() / weights);
    sync_folder(held());
  }
  staged.commit();
  for (const fs::path& aside : list(path_.parent_path())) {
    if (!aside.filename().string().starts_with(kAsidePrefix) || !exists(aside / kMark) ||
        !exists(aside / weights) ||
        MappedFile(aside / weights).text() != MappedFile(path_ / weights).text()) {
      continue;
    }
    // One step takes it out of sight, so a kill leaves no part of it.
    const StagedFolder bin(aside.parent_path(), {}, {}, /*overwrite=*/true);
    rename(aside, bin.path() / aside.filename());
  }
}

void BestFolder::set_aside(const Notify& notify) const {
  const auto is_ahead = [&](const fs::path& file) {
    if (file.extension() != ".safetensors") return false;
    const fs::path saved = held() / file.filename();
    return saved_step_ == 0 || (exists(saved) && !equivalent(saved, file));
  };
  if (!exists(path_ / kMark) || std::ranges::none_of(list(path_), is_ahead)) return;
  fs::path aside;
  for (int n = 1; aside.empty() || exists(symlink_status(aside)); ++n)
    aside = path_.parent_path() / fmt::format("{}{}", kAsidePrefix, n);
  StagedFolder staged(aside, {}, {}, /*overwrite=*/false);
  for (const fs::path& file : list(path_)) {
    if (is_regular_file(file)) copy_file(file, staged.path() / file.filename());
  }
  staged.commit();
  notify(fmt::format("the best model came after the last save; {} keeps it until it is found again",
                     aside.filename().string()));
}

void BestFolder::match_checkpoint() const {
  if (!exists(path_ / kMark)) return;
  for (const fs::path& file : list(held())) rename(file, path_ / file.filename());
  for (const fs::path& entry : list(path_)) {
    if (entry.filename().string().starts_with(kHeldPrefix)) remove_all(entry);
  }
  if (saved_step_ > 0) return;
  for (const std::string& name : formats::model_file_names(path_)) fs::remove(path_ / name);
  if (list(path_).size() == 1) remove_all(path_);
}

fs::path BestFolder::held() const { return path_ / fmt::format("{}{}", kHeldPrefix, saved_step_); }

}  // namespace propane::train
