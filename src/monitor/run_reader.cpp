#include "monitor/run_reader.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <numbers>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/json_writer.h"
#include "train/run_folder.h"

namespace propane::monitor {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBytesAtOnce = 1 << 21;  // This also limits the length of a line.
constexpr size_t kTailBytes = 1024;        // They hold some timing, which no two runs share.

// It reads, because a file that is cut short under a mapping would end the reader with SIGBUS.
std::optional<std::string> read_part(const fs::path& path, int64_t offset,
                                     std::vector<std::string>& problems) {
  std::error_code error;
  const auto size = static_cast<int64_t>(file_size(path, error));  // Fails for a pipe.
  if (error == std::errc::no_such_file_or_directory) return std::nullopt;
  std::ifstream file;
  if (!error) file.open(path, std::ios::binary);
  if (!file.is_open()) {
    const std::string cause = error ? error.message() : std::strerror(errno);
    problems.push_back(fmt::format("{}: cannot be read ({})", path.string(), cause));
    return std::nullopt;
  }
  std::string bytes(std::clamp<int64_t>(size - offset, 0, kBytesAtOnce), '\0');
  file.seekg(offset).read(bytes.data(), std::ssize(bytes));
  bytes.resize(file.gcount());
  return bytes;
}

std::optional<double> last_of(const Series& series) {
  return series.empty() ? std::nullopt : std::optional(series.last().value);
}

std::optional<double> recent_of(const Series& series) {
  return series.empty() ? std::nullopt : std::optional(series.recent());
}

}  // namespace

std::optional<double> RunView::bits_per_byte(double val_loss) const {
  constexpr double kFewestBytes = 1e-6;  // It keeps the result finite.
  if (info.val_bytes_per_token < kFewestBytes) return std::nullopt;
  return val_loss / std::numbers::ln2 / *info.val_bytes_per_token;
}

JsonValue RunView::as_json() const {
  const History& h = history;
  JsonValue best, sample;
  if (h.val_loss.lowest().step > 0) {
    const auto [step, value] = h.val_loss.lowest();
    best = {{"step", step}, {"val_loss", value}, {"bits_per_byte", bits_per_byte(value)}};
  }
  if (!h.samples.empty()) {
    const History::StepSample& last = h.samples.back();
    sample = {{"step", last.step}, {"prompt", last.prompt}, {"text", last.text}};
  }
  std::optional<int64_t> memory;
  if (const auto bytes = last_of(h.peak_memory_bytes)) {
    memory = static_cast<int64_t>(std::clamp(*bytes, 0.0, 1e18));
  }
  const bool running = info.state == train::RunState::kRunning;
  JsonValue json = info.as_json();
  json.update({{"name", name},
               {"step", h.step},
               {"loss", h.last_loss_lost ? std::nullopt : last_of(h.loss)},
               {"val_loss", last_of(h.val_loss)},
               {"best", best},
               {"lr", last_of(h.learning_rate)},
               {"grad_norm", last_of(h.grad_norm)},
               {"loss_scale", last_of(h.loss_scale)},
               {"tokens_per_s", recent_of(h.tokens_per_s)},
               {"step_ms", recent_of(h.step_ms)},
               {"engine_ms", recent_of(h.engine_ms)},
               {"host_ms", recent_of(h.host_ms)},
               {"optimizer_ms", recent_of(h.optimizer_ms)},
               {"peak_memory_bytes", memory},
               {"engine_watts", last_of(h.engine_watts)},
               {"seconds_spent", h.seconds_spent()},
               {"seconds_left", running ? h.seconds_left(info.steps) : std::nullopt},
               {"sample", sample},
               {"problems", problems}});
  return json;
}

RunReader::RunReader(fs::path folder) : folder_(std::move(folder)) {
  view_.name = folder_.string();
  while (view_.name.size() > 1 && view_.name.back() == '/') view_.name.pop_back();
}

// In this order, the log is whole by the time that the state says so. A run may begin or end at any
// moment, so the lock is tried on both sides of the state.
bool RunReader::poll() {
  view_.problems.clear();
  const bool was_held = FolderLock::is_held(folder_).value_or(false);
  read_info();
  const std::optional<bool> is_held = FolderLock::is_held(folder_);
  const bool at_end = read_log();

  train::RunState& state = view_.info.state;
  if (was_held || is_held.value_or(false)) {
    state = train::RunState::kRunning;
  } else if (state == train::RunState::kRunning && is_held.has_value()) {
    state = train::RunState::kKilled;
  } else if (state == train::RunState::kWaiting && has_log_) {
    state = train::RunState::kUnknown;
  }

  const History& history = view_.history;
  const std::string log = (folder_ / train::RunFolder::kMetrics).string();
  if (history.bad_lines > 0) {
    view_.problems.push_back(
        fmt::format("{}: left out {} of {} entries, first entry {}, for not being JSON with a "
                    "`step` in rising order",
                    log, history.bad_lines, history.lines, history.first_bad_line));
  }
  if (ends_mid_line_ && state != train::RunState::kRunning && state != train::RunState::kKilled) {
    view_.problems.push_back(log + ": left out its last line, which is not whole JSON");
  }
  if (history.lost_losses > 0) {
    view_.problems.push_back(fmt::format("{}: the loss is not a finite number in {} of {} entries",
                                         log, history.lost_losses, history.lines));
  }
  return at_end;
}

void RunReader::catch_up() {
  while (!poll()) {
  }
}

void RunReader::require_run(std::string_view otherwise) const {
  const bool waiting = view_.info.state == train::RunState::kWaiting;
  const bool is_known = view_.info.state != train::RunState::kUnknown;
  if (!view_.history.empty() || (!waiting && (is_known || view_.problems.empty()))) return;
  std::error_code error;
  const fs::file_status status = fs::status(folder_, error);
  if (is_directory(status) && !view_.problems.empty()) {
    throw Error("{}; give a folder that `propane train` wrote, with its files in UTF-8",
                view_.problems.back());
  }
  const char* cause = !exists(status)        ? "does not exist"
                      : is_directory(status) ? "has no metrics.jsonl"
                                             : "is not a folder";
  throw Error("{}: {}; give the folder of a training run{}", view_.name, cause, otherwise);
}

void RunReader::read_info() {
  const fs::path path = folder_ / train::RunFolder::kInfo;
  view_.info = {.state = train::RunState::kWaiting};
  try {
    const std::optional<std::string> text = read_part(path, 0, view_.problems);
    if (text) view_.info = train::RunInfo::parse(*text, path.string());
  } catch (const Error& error) {
    view_.problems.emplace_back(error.what());
  }
}

bool RunReader::read_log() {
  const std::optional<std::string> bytes =
      read_part(folder_ / train::RunFolder::kMetrics, offset_ - std::ssize(tail_), view_.problems);
  has_log_ = bytes.has_value();
  ends_mid_line_ = false;
  if (!bytes || !bytes->starts_with(tail_)) {
    view_.history = {};
    offset_ = 0;
    tail_.clear();
    return !bytes;
  }
  const bool at_end = std::ssize(*bytes) < kBytesAtOnce;
  std::string_view rest = std::string_view(*bytes).substr(tail_.size());
  const size_t fresh = rest.size();
  while (!rest.empty()) {
    const size_t line_feed = rest.find('\n');
    const size_t end = std::min(rest.substr(0, line_feed).find('\r'), line_feed);
    if (end == std::string_view::npos) {
      const bool is_endless = !at_end && rest.size() == fresh;
      if (!is_endless && !(at_end && is_whole_line(rest))) break;
    }
    view_.history.add_line(rest.substr(0, end));
    rest.remove_prefix(end == std::string_view::npos ? rest.size() : end + 1);
  }
  ends_mid_line_ = at_end && rest.find_first_not_of(" \t") != std::string_view::npos;
  offset_ += static_cast<int64_t>(fresh - rest.size());
  const size_t taken = bytes->size() - rest.size();
  const size_t kept = std::min(taken, kTailBytes);
  tail_ = bytes->substr(taken - kept, kept);
  return at_end;
}

}  // namespace propane::monitor
