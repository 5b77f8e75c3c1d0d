#include "commands/terminal/console.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "monitor/figures.h"
#include "text/printable.h"

namespace propane::commands {
namespace {

using namespace std::chrono_literals;

// Unlike fmt::print, it does not throw: a run outlives whoever was watching it.
void put(std::string_view text, std::FILE* to = stderr) {
  std::fwrite(text.data(), 1, text.size(), to);
}

int64_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Console::Console(bool plain) : is_terminal_(!plain && is_capable_terminal(STDERR_FILENO)) {}

void Console::print(std::string_view line) {
  clear();
  put(text::printable(line) + "\n");
}

Notify Console::notifier() {
  return [this](const std::string& notice) { print("note: " + notice); };
}

void Console::progress(std::string_view unit, int64_t done, int64_t total, std::string_view figures,
                       bool keep) {
  const Clock::time_point now = Clock::now();
  if (first_done_ < 0 || done == 0) {
    first_done_ = done;
    first_time_ = shown_time_ = now;
  }
  if (!keep && now - shown_time_ < (is_terminal_ ? 100ms : 2000ms)) return;
  shown_time_ = now;

  fmt::memory_buffer text;
  fmt::format_to(std::back_inserter(text), "{} {}/{}{}{}", unit, done, total,
                 figures.empty() ? "" : "  ", figures);
  if (done > first_done_ && done < total) {
    const std::chrono::duration<double> spent = now - first_time_;
    const double left =
        spent.count() * static_cast<double>(total - done) / static_cast<double>(done - first_done_);
    fmt::format_to(std::back_inserter(text), "  {} left", monitor::duration_text(left));
  }
  const std::string_view words(text.data(), text.size());
  if (keep || !is_terminal_) {
    print(words);
    return;
  }
  // A line that wraps could not be redrawn.
  const int64_t room = terminal_columns() - 1;
  const int64_t width = room >= 79 ? 20 : std::max<int64_t>(room - 59, 0);
  const int64_t filled = width * done / total;
  fmt::memory_buffer bar;
  fmt::format_to(std::back_inserter(bar), "\r[{:#<{}}{:.<{}}] {}\x1b[K", "", filled, "",
                 width - filled, words.substr(0, std::max<int64_t>(room - width - 3, 0)));
  put({bar.data(), bar.size()});
  bar_shown_ = true;
}

void Console::clear() {
  if (bar_shown_) put("\r\x1b[K");
  bar_shown_ = false;
}

ExitStatus Console::finish(const JsonValue& json, std::string_view text, ExitStatus status) {
  clear();
  print_result(wants_json ? json_line(json) + "\n" : std::string(text));
  return status;
}

bool is_capable_terminal(int fd) {
  const char* kind = std::getenv("TERM");
  return isatty(fd) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::string sample_line(int64_t step, std::string_view text) {
  return fmt::format("sample at step {}: {}", step, text::printable_line(text));
}

void print_result(std::string_view text) {
  // A pipe often ends at a terminal too.
  struct stat status{};
  const bool is_file = fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode);
  put(is_file ? std::string(text) : text::printable(text), stdout);
  std::fflush(stdout);
}

}  // namespace propane::commands
