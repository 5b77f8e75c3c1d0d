#include "runtime/trace_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <iterator>
#include <utility>

#include "base/json.h"
#include "base/mapped_file.h"
#include "base/refusal.h"

namespace propane::runtime {
namespace {

constexpr std::string_view kOpening = R"({"producer":"propane","traceEvents":[)";
constexpr std::string_view kClosing = "\n]}\n";
constexpr int kHostTrack = 1, kEngineTrack = 2;

std::string_view category_of(Activity activity) {
  constexpr std::string_view kNames[] = {"host", "host", "wait", "optimizer", "engine", "step"};
  return kNames[static_cast<int>(activity)];
}

std::string name_event(std::string_view what, int track, std::string_view name) {
  return fmt::format(R"({{"ph":"M","name":"{}_name","pid":1,"tid":{},"args":{{"name":{}}}}})", what,
                     track, to_json(name));
}

bool write_at(int fd, std::string_view text, int64_t offset) {
  while (!text.empty()) {
    const ssize_t written = pwrite(fd, text.data(), text.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    text.remove_prefix(written);
    offset += written;
  }
  return true;
}

Refusal refuse(const std::filesystem::path& path, const std::string& cause, const char* advice) {
  return {cause, {advise(advice)}, Remedy{Setting::kTrace, path.string()}};
}

}  // namespace

void TraceFile::check_replaceable(const std::filesystem::path& path) {
  std::error_code unreachable;
  if (!exists(path, unreachable)) return;
  if (!is_regular_file(path)) {
    throw refuse(path, "is not a file", "give a name such as trace.json");
  }
  if (file_size(path) > 0 && !MappedFile(path).text().starts_with(kOpening)) {
    throw refuse(path, "would overwrite a file that is not a trace", "choose another name");
  }
}

TraceFile::TraceFile(std::filesystem::path path, const std::string& device,
                     const std::string& engine_track, Notify notify, int64_t max_bytes)
    : path_(std::move(path)), notify_(std::move(notify)), max_bytes_(max_bytes) {
  check_replaceable(path_);
  text_ = fmt::format("{}\n{},\n{}", kOpening,
                      name_event("process", kHostTrack, "propane on " + device),
                      name_event("thread", kHostTrack, "host"));
  if (!engine_track.empty()) text_ += ",\n" + name_event("thread", kEngineTrack, engine_track);
  fd_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (fd_ >= 0 && flush()) return;
  const std::string cause = std::strerror(errno);
  if (fd_ >= 0) close(fd_);
  throw refuse(path_, fmt::format("cannot be written ({})", cause), "choose another path");
}

TraceFile::~TraceFile() {
  if (fd_ >= 0) close(fd_);
}

void TraceFile::add(std::span<const Span> spans) {
  if (fd_ < 0) return;
  text_.clear();
  for (const Span& span : spans) format(span);
  if (size_bytes_ + std::ssize(text_) + std::ssize(kClosing) > max_bytes_) {
    end(fmt::format("has reached its limit of {} MB", max_bytes_ / 1'000'000));
  } else if (!flush()) {
    end(fmt::format("cannot be written ({})", std::strerror(errno)));
  } else if (spans.back().activity == Activity::kStep) {
    last_step_ = spans.back().number;
  }
}

void TraceFile::format(const Span& span) {
  const auto out = std::back_inserter(text_);
  // Microseconds, in eighths: binary fractions add up exactly, so neighbours never seem to overlap.
  const auto at = [&](Span::Clock::time_point time) {
    const int64_t eighths = std::chrono::nanoseconds(time - origin_).count() / 125;
    return static_cast<double>(eighths) / 8;
  };
  const double begin = at(span.begin), length = at(span.end) - begin;
  if (length == 0) return;
  text_ += ",\n";
  fmt::format_to(out, R"({{"ph":"X","name":"{}","cat":"{}","pid":1,"tid":{},"ts":{},"dur":{})",
                 span.name, category_of(span.activity),
                 span.activity == Activity::kEngine ? kEngineTrack : kHostTrack, begin, length);
  if (span.activity == Activity::kStep) {
    fmt::format_to(out, R"(,"args":{{"step":{}}})", span.number);
  } else if (span.activity == Activity::kEngine || span.activity == Activity::kWait) {
    fmt::format_to(out, R"(,"args":{{"call":{}}})", span.number);
  }
  text_ += '}';
}

bool TraceFile::flush() {
  const int64_t length = std::ssize(text_);
  if (write_at(fd_, text_.append(kClosing), size_bytes_)) {
    size_bytes_ += length;
    return true;
  }
  const int cause = errno;
  if (size_bytes_ > 0 && ftruncate(fd_, size_bytes_ + std::ssize(kClosing)) == 0) {
    write_at(fd_, kClosing, size_bytes_);
  }
  errno = cause;
  return false;
}

void TraceFile::end(std::string_view cause) {
  close(std::exchange(fd_, -1));
  notify_(fmt::format("the trace {}: {}, so it ends {}; the run goes on", path_.string(), cause,
                      last_step_ > 0 ? fmt::format("after step {}", last_step_) : "here"));
}

}  // namespace propane::runtime
