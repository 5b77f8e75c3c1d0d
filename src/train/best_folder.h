// `best/` in a run's folder: the model, or the adapter, with the lowest validation loss. It is
// written as soon as it is found, and so may be ahead of the checkpoint. The weights that the
// checkpoint calls best are then held too, so that a run which goes on from there can have them
// back.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

#include "base/notice.h"

namespace propane::train {

class BestFolder {
 public:
  static constexpr std::string_view kName = "best";

  // `saved_step` is the best step of the run's newest checkpoint, or 0 if that names none.
  BestFolder(const std::filesystem::path& run, int64_t saved_step)
      : path_(run / kName), saved_step_(saved_step) {}

  // Throws Error if the run has something of this name that it did not write.
  static void check_is_own(const std::filesystem::path& run);

  // `write` fills an empty folder, in which `weights` is the only file that differs from last time.
  void replace(std::string_view weights,
               const std::function<void(const std::filesystem::path&)>& write) const;
  // If the model is ahead of the checkpoint, copies it to a folder beside this one, since a run
  // that goes on may never find it again. If one does, replace() removes the copy.
  void set_aside(const Notify& notify) const;
  // Leaves the best model of the checkpoint, and no other.
  void match_checkpoint() const;

 private:
  [[nodiscard]] std::filesystem::path held() const;

  std::filesystem::path path_;
  int64_t saved_step_;
};

}  // namespace propane::train
