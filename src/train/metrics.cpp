#include "train/metrics.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/json.h"
#include "base/mapped_file.h"

namespace propane::train {
namespace {

// Returns nothing for a line that is torn, or not ours.
std::optional<int64_t> step_of(std::string_view line) {
  try {
    return Json::parse(line, "", "")["step"].integer();
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Returns the last line of `text`, with its line end if it has one.
std::string_view last_line(std::string_view text) {
  return text.substr(text.size() < 2 ? 0 : text.rfind('\n', text.size() - 2) + 1);
}

size_t length_through(std::string_view text, int64_t last_step) {
  while (!text.empty()) {
    const std::string_view line = last_line(text);
    const std::optional<int64_t> step = step_of(line);
    if (line.ends_with('\n') && step && *step <= last_step) break;
    text.remove_suffix(line.size());
  }
  return text.size();
}

}  // namespace

MetricsLog::MetricsLog(std::filesystem::path path, int64_t last_step) : path_(std::move(path)) {
  if (exists(path_)) {
    const size_t length = length_through(MappedFile(path_).text(), last_step);
    resize_file(path_, length);
  }
  reopen();
}

MetricsLog::~MetricsLog() { close(fd_); }

void MetricsLog::append(const StepRecord& record) {
  fmt::memory_buffer line;  // It is on the stack, because a step allocates nothing.
  const auto out = std::back_inserter(line);
  fmt::format_to(out, R"({{"step": {}, "loss": {}, "lr": {:.12g}, "grad_norm": {})", record.step,
                 record.loss, record.learning_rate, record.grad_norm);
  fmt::format_to(out, R"(, "step_ms": {:.3f}, "tokens_per_s": {:.1f})", record.step_ms,
                 record.tokens_per_s);
  if (record.engine_ms) fmt::format_to(out, R"(, "engine_ms": {:.3f})", *record.engine_ms);
  fmt::format_to(out, R"(, "host_ms": {:.3f}, "optimizer_ms": {:.3f}, "pause_ms": {:.3f})",
                 record.host_ms, record.optimizer_ms, record.pause_ms);
  if (record.network_ms) fmt::format_to(out, R"(, "network_ms": {:.3f})", *record.network_ms);
  fmt::format_to(out, R"(, "peak_memory_bytes": {})", record.peak_memory_bytes);
  if (record.engine_watts) fmt::format_to(out, R"(, "engine_watts": {:.3f})", *record.engine_watts);
  if (record.loss_scale) {
    fmt::format_to(out, R"(, "loss_scale": {}, "overflows": {})", *record.loss_scale,
                   record.overflows);
  }
  if (record.initial_val_loss)
    fmt::format_to(out, R"(, "initial_val_loss": {})", *record.initial_val_loss);
  if (record.val_loss) fmt::format_to(out, R"(, "val_loss": {})", *record.val_loss);
  if (record.sample) {
    fmt::format_to(out, R"(, "prompt": {}, "sample": {})", to_json(record.sample->prompt),
                   to_json(record.sample->text));
  }
  fmt::format_to(out, "}}\n");
  for (std::string_view rest(line.data(), line.size()); !rest.empty();) {
    const ssize_t written = write(fd_, rest.data(), rest.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) rest.remove_prefix(written);
  }
}

void MetricsLog::add_val_loss(int64_t step, double val_loss) {
  if (step == 0) return;  // It has no line.
  std::string text(MappedFile(path_).text());
  const std::string_view line = last_line(text);
  if (step_of(line) != step || !Json::parse(line, "", "")["val_loss"].is_absent()) return;
  text.insert(text.rfind('}'), fmt::format(R"(, "val_loss": {})", val_loss));
  write_file(path_, text);
  reopen();
}

void MetricsLog::sync() const {
  if (fsync(fd_) != 0) fail();
}

void MetricsLog::reopen() {
  if (fd_ >= 0) close(fd_);
  fd_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (fd_ < 0) fail();
}

void MetricsLog::fail() const {
  const int cause = errno;
  throw Error("{}: cannot be written ({}); free some disk space, or check its permissions",
              path_.string(), std::strerror(cause));
}

}  // namespace propane::train
