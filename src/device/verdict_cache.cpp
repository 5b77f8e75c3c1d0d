#include "device/verdict_cache.h"

#include <xxhash.h>

#include <chrono>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "engine/ane/driver.h"

namespace propane::device {
namespace {

constexpr std::string_view kPassed = "passed\n";
constexpr std::string_view kFailed = "failed\n";  // The reason follows.

}  // namespace

bool VerdictCache::is_old(const std::filesystem::path& path) {
  std::error_code unknown;  // The time is then the earliest there is.
  return last_write_time(path, unknown) <
         std::filesystem::file_time_type::clock::now() - std::chrono::hours(24);
}

std::filesystem::path VerdictCache::path_of(const compiler::Schedule& schedule,
                                            const std::string& topic) const {
  if (folder_.empty()) return {};
  const std::string key = machine_ + topic;
  uint64_t hash = XXH3_64bits(key.data(), key.size());
  for (const compiler::EngineProgram& program : schedule.programs) {
    hash = XXH3_64bits_withSeed(program.files.text.data(), program.files.text.size(), hash);
    hash = XXH3_64bits_withSeed(program.files.weights.data(), program.files.weights.size(), hash);
  }
  return folder_ / fmt::format("{:016x}", hash);
}

// One row of each frozen tensor tells models apart.
VerdictCache VerdictCache::with(const runtime::WeightStore& weights) const {
  if (folder_.empty()) return *this;
  const std::span<const float> trained = weights.trained().all();
  uint64_t hash = XXH3_64bits(trained.data(), trained.size_bytes());
  for (const graph::Parameter& p : weights.model().frozen()) {
    weights.scan(true, p.offset, 1, p.shape.cols(), [&](int64_t /*first*/, std::span<float> row) {
      hash = XXH3_64bits_withSeed(row.data(), row.size_bytes(), hash);
    });
  }
  return {folder_, fmt::format("{}, {:016x}", machine_, hash)};
}

std::optional<Verdict> VerdictCache::find(const std::filesystem::path& path) const {
  try {
    const MappedFile file(path);
    const std::string_view text = file.text();
    if (text == kPassed) return Verdict{};
    // A refusal may have had a passing cause, such as a full disk.
    if (is_old(path) || !text.starts_with(kFailed) || text == kFailed) return std::nullopt;
    return Verdict{Verdict::kWrong, fmt::format("{} (remembered in {})",
                                                text.substr(kFailed.size()), folder_.string())};
  } catch (const Error&) {
    return std::nullopt;
  }
}

Verdict VerdictCache::find_or(const compiler::Schedule& schedule,
                              const std::function<Verdict()>& judge) const {
  const std::filesystem::path path = path_of(schedule);
  if (const auto known = folder_.empty() ? std::nullopt : find(path)) return *known;
  Verdict verdict;
  try {
    verdict = judge();
  } catch (const DeviceError& error) {
    verdict = {Verdict::kWrong, error.what()};
  }
  if (!verdict.passed()) engine::throw_if_stalled();
  if (verdict.passed() || verdict.kind == Verdict::kWrong) {
    write(path, std::string(verdict.passed() ? kPassed : kFailed) + verdict.cause);
  }
  return verdict;
}

void VerdictCache::write(const std::filesystem::path& path, const std::string& text) {
  if (path.empty()) return;
  try {
    make_folder(path.parent_path());
    write_file(path, text);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the check will only run again.
  }
}

}  // namespace propane::device
