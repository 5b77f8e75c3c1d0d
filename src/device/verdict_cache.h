// Remembers which programs an engine ran rightly, so that a machine checks each only once.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "device/host_check.h"

namespace propane::device {

class VerdictCache {
 public:
  // `machine` names the chip, the OS build and whatever else could change a verdict. With an empty
  // `folder`, or one that cannot be written, nothing is remembered.
  VerdictCache(std::filesystem::path folder, std::string machine)
      : folder_(std::move(folder)), machine_(std::move(machine)) {}

  // Use this for programs whose verdict depends on these weights too.
  [[nodiscard]] VerdictCache with(const runtime::WeightStore& weights) const;

  // The remembered verdict on a schedule's programs, or else that of `judge`, which is remembered
  // unless it is inconclusive. A DeviceError from `judge` means that the engine refused them. It
  // throws DeviceError once the engine has stalled, which says nothing of these programs.
  Verdict find_or(const compiler::Schedule& schedule, const std::function<Verdict()>& judge) const;

  // Other findings on a schedule's programs have a file for each `topic`. The path is empty if
  // nothing is remembered, and a file that cannot be written is left out.
  [[nodiscard]] std::filesystem::path path_of(const compiler::Schedule& schedule,
                                              const std::string& topic = "") const;
  static void write(const std::filesystem::path& path, const std::string& text);
  // A finding against the engine counts for only a day.
  static bool is_old(const std::filesystem::path& path);

 private:
  [[nodiscard]] std::optional<Verdict> find(const std::filesystem::path& path) const;

  std::filesystem::path folder_;
  std::string machine_;
};

}  // namespace propane::device
