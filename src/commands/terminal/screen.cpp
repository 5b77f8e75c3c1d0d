#include "commands/terminal/screen.h"
#include "base/text_input.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <string_view>

namespace propane::commands {
namespace {

// This enters the alternate screen and hides the cursor.
constexpr std::string_view kEnter = "\x1b[?1049h\x1b[?25l";
constexpr std::string_view kLeave = "\x1b[?25h\x1b[?1049l";
// A frame is shown at once where a terminal can, and does not wrap if the window has shrunk.
constexpr std::string_view kBeginFrame = "\x1b[?2026h\x1b[?7l";
constexpr std::string_view kEndFrame = "\x1b[H\x1b[?7h\x1b[?2026l";
constexpr int kMostCells = 1000;  // The limit holds for rows and for columns.

// The thread that takes signals needs these too.
std::mutex terminal;
int entered_fd = -1;

// A failure is ignored: a run outlives its terminal.
void put(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written > 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {  // Some other program has left the terminal non-blocking.
      pollfd ready{.fd = fd, .events = POLLOUT};
      poll(&ready, 1, 100);
    } else if (errno != EINTR) {
      return;
    }
  }
}

void leave() {
  if (entered_fd >= 0) put(entered_fd, kLeave);
  entered_fd = -1;
}

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Only the name is checked: the terminal is often on another machine, whose locale is not here.
bool locale_is_utf8() {
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    std::string locale = ascii_lower(setting(name));
    if (locale.empty()) continue;
    std::erase(locale, '-');
    return locale.find("utf8") != std::string::npos;
  }
  return false;
}

}  // namespace

Screen::Screen(int fd)
    : fd_(fd), look_{.colour = setting("NO_COLOR").empty(), .unicode = locale_is_utf8()} {}

Screen::~Screen() {
  const std::lock_guard lock(terminal);
  leave();
}

void Screen::step_aside(const std::function<void()>& action) {
  const std::lock_guard lock(terminal);
  leave();
  action();
}

bool Screen::is_ours() const {
  const pid_t foreground = tcgetpgrp(fd_);  // Fails if it is not the controlling terminal.
  return foreground <= 0 || foreground == getpgrp();
}

Screen::Size Screen::size() const {
  winsize size{};
  if (ioctl(fd_, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0) return {80, 24};
  return {std::min<int>(size.ws_col, kMostCells), std::min<int>(size.ws_row, kMostCells)};
}

void Screen::show(const std::string& persistent, const std::vector<monitor::Line>& frame) const {
  std::string picture(kBeginFrame);
  for (size_t row = 0; row < frame.size(); ++row) {
    // The last line also clears whatever is below it.
    picture += fmt::format("\x1b[{};1H\x1b[2K{}{}", row + 1, frame[row].str(look_),
                           row + 1 == frame.size() ? "\x1b[J" : "");
  }
  picture += kEndFrame;

  const std::lock_guard lock(terminal);
  const bool draws = !frame.empty() && is_ours();
  if (!draws || !persistent.empty()) leave();
  put(fd_, persistent);
  if (!draws) return;
  put(fd_, entered_fd < 0 ? std::string(kEnter) + picture : picture);
  entered_fd = fd_;
}

}  // namespace propane::commands
