// Remembers which programs an engine ran rightly, so that a machine checks each only once.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "compiler/schedule.h"

namespace propane::runtime {

// A verdict is empty if the programs passed, and else says what was wrong.
class VerdictCache {
 public:
  // `machine` names the chip, the OS build and whatever else could change a verdict. With an empty
  // `folder`, or one that cannot be written, nothing is remembered.
  VerdictCache(std::filesystem::path folder, std::string machine)
      : folder_(std::move(folder)), machine_(std::move(machine)) {}

  // Under $XDG_CACHE_HOME, else where the system keeps a user's caches.
  static std::filesystem::path default_folder();

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] std::optional<std::string> find(const compiler::Schedule& schedule) const;
  void store(const compiler::Schedule& schedule, const std::string& verdict) const;

 private:
  [[nodiscard]] std::filesystem::path path_of(const compiler::Schedule& schedule) const;

  std::filesystem::path folder_;
  std::string machine_;
};

}  // namespace propane::runtime
