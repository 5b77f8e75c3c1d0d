// A terminal's alternate screen, for whole frames. Its modes of input are never touched.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "monitor/dashboard/line.h"

namespace propane::commands {

// Only one may exist at a time. Every member may be called from any thread.
class Screen {
 public:
  struct Size {
    int columns, rows;
  };

  explicit Screen(int fd);
  ~Screen();  // Leaves the alternate screen.
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  // Runs `action` with the terminal as it was found. The next frame takes it again.
  static void step_aside(const std::function<void()>& action);

  // Returns false for a job in the background, which must not take over the terminal.
  [[nodiscard]] bool is_ours() const;
  [[nodiscard]] Size size() const;
  [[nodiscard]] monitor::Look look() const { return look_; }

  // Prints `persistent` on the ordinary screen, and then shows `frame`, unless it is empty or the
  // terminal is not ours.
  void show(const std::string& persistent, const std::vector<monitor::Line>& frame) const;

 private:
  int fd_;
  monitor::Look look_;
};

}  // namespace propane::commands
