// A timeline as a file in Chrome's trace event format, which Perfetto opens.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "base/notice.h"
#include "runtime/timeline.h"

namespace propane::runtime {

// Each write ends with the closing brackets, so the file is whole JSON however the run ends.
class TraceFile {
 public:
  static constexpr int64_t kMaxBytes = 64'000'000;

  // Throws Error if `path` holds anything but an earlier trace, which is all that may be replaced.
  static void check_replaceable(const std::filesystem::path& path);

  // `engine_track` is empty if there is no engine. Throws Error.
  TraceFile(std::filesystem::path path, const std::string& device, const std::string& engine_track,
            Notify notify, int64_t max_bytes = kMaxBytes);
  ~TraceFile();
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;

  // At the limit of size, or if a write fails, the trace ends with a notice and the run goes on.
  void add(std::span<const Span> spans);

 private:
  void format(const Span& span);
  // Writes text_. False, with errno set and the file as it was, if it cannot.
  bool flush();
  void end(std::string_view cause);

  std::filesystem::path path_;
  Notify notify_;
  int64_t max_bytes_;
  int fd_ = -1;
  int64_t size_bytes_ = 0;  // It leaves out the closing brackets.
  int64_t last_step_ = 0;
  std::string text_;
  Span::Clock::time_point origin_ = Span::Clock::now();
};

}  // namespace propane::runtime
