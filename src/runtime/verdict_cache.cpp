#include "runtime/verdict_cache.h"

#include <xxhash.h>

#include <chrono>

#include "base/atomic_file.h"
#include "base/cache_folder.h"
#include "base/error.h"
#include "base/mapped_file.h"

namespace propane::runtime {
namespace {

constexpr std::string_view kPassed = "passed\n";
constexpr std::string_view kFailed = "failed\n";  // The reason follows.

}  // namespace

std::filesystem::path VerdictCache::default_folder() { return cache_folder("verdicts"); }

std::filesystem::path VerdictCache::path_of(const compiler::Schedule& schedule) const {
  uint64_t hash = XXH3_64bits(machine_.data(), machine_.size());
  for (const compiler::Program& program : schedule.programs) {
    hash = XXH3_64bits_withSeed(program.files.text.data(), program.files.text.size(), hash);
    hash = XXH3_64bits_withSeed(program.files.weights.data(), program.files.weights.size(), hash);
  }
  return folder_ / fmt::format("{:016x}", hash);
}

std::optional<std::string> VerdictCache::find(const compiler::Schedule& schedule) const {
  if (folder_.empty()) return std::nullopt;
  try {
    const MappedFile file(path_of(schedule));
    const std::string_view text = file.text();
    if (text == kPassed) return "";
    // A refusal may have had a passing cause, such as a full disk.
    std::error_code unknown;
    const auto age =
        std::filesystem::file_time_type::clock::now() - last_write_time(path_of(schedule), unknown);
    if (unknown || age > std::chrono::hours(24)) return std::nullopt;
    if (text.starts_with(kFailed) && text != kFailed)
      return std::string(text.substr(kFailed.size()));
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void VerdictCache::store(const compiler::Schedule& schedule, const std::string& verdict) const {
  if (folder_.empty()) return;
  try {
    make_folder(folder_);
    write_file(path_of(schedule), std::string(verdict.empty() ? kPassed : kFailed) + verdict);
  } catch (const Error&) {
    return;  // The only loss is that the check runs again.
  }
}

}  // namespace propane::runtime
