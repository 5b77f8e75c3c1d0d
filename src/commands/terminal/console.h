// All that the commands print: results, notices, and a progress bar that they do not trample.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/notice.h"
#include "commands/command.h"

namespace propane::commands {

class Console {
 public:
  // With `plain`, a terminal is treated as a pipe.
  explicit Console(bool plain = false);
  ~Console() { clear(); }
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  // Control characters are spelt out.
  void print(std::string_view line);
  [[nodiscard]] Notify notifier();
  // Draws a bar on a terminal, and an occasional line in a pipe. `keep` always prints a line.
  void progress(std::string_view unit, int64_t done, int64_t total, std::string_view figures,
                bool keep = false);
  void clear();
  // Prints the command's result: `json` on a line if --json was given, and else `text`.
  ExitStatus finish(const JsonValue& json, std::string_view text, ExitStatus status = kDone);

  bool wants_json = false;

 private:
  using Clock = std::chrono::steady_clock;

  bool is_terminal_;
  bool bar_shown_ = false;
  int64_t first_done_ = -1;
  Clock::time_point first_time_;
  Clock::time_point shown_time_;
};

// Tells whether `fd` is a terminal that can be drawn on.
bool is_capable_terminal(int fd);

// Formats a training run's sample as one line.
std::string sample_line(int64_t step, std::string_view text);

// Writes whole characters to standard output; main() reports a failure. Control characters are
// spelt out, unless the output is a file.
void print_result(std::string_view text);

}  // namespace propane::commands
