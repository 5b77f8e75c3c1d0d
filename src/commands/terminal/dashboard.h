// The live view of a run's folder. It reads the files, so `train` and `watch` show the same.
#pragma once

#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "commands/terminal/screen.h"
#include "monitor/run_reader.h"

namespace propane::commands {

class Dashboard {
 public:
  static constexpr std::chrono::milliseconds kPeriod{200};

  // `fd` must be a terminal. `printed` are notes on it that the frame is about to hide.
  Dashboard(const std::filesystem::path& folder, int fd, std::vector<std::string> printed = {});
  // Restores the terminal, and leaves a small last frame on it.
  ~Dashboard();
  Dashboard(const Dashboard&) = delete;
  Dashboard& operator=(const Dashboard&) = delete;

  // Reads on, and draws. Returns whether it has reached the end of the log.
  bool refresh();
  [[nodiscard]] const monitor::RunView& run() const { return reader_.view(); }

  // From now on a thread refreshes it, so that no step waits for the terminal. Only the members
  // below may then be called.
  void refresh_in_background();
  [[nodiscard]] bool is_visible() const { return screen_.is_ours(); }
  // Prints `line` on the ordinary screen, where it stays, and shows it in the frame for a while.
  void note(const std::string& line);

 private:
  Screen screen_;
  monitor::RunReader reader_;

  std::mutex mutex_;  // It guards the next four, and is never held while drawing.
  std::string unprinted_;
  std::vector<std::string> notes_;
  std::chrono::steady_clock::time_point noted_ = std::chrono::steady_clock::now();
  bool closing_ = false;
  std::condition_variable closed_;
  std::thread thread_;
};

}  // namespace propane::commands
