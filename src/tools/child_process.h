// Running some work in a process of its own, so that a crash or a hang loses only that.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace propane::tools {

// Another run of this same program. It is started afresh: Apple's frameworks do not survive a fork.
class ChildProcess {
 public:
  explicit ChildProcess(std::vector<std::string> arguments);  // It throws Error.
  ~ChildProcess();  // It kills the child if it still runs.
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  // Returns the next line of the child's standard output, or nothing once the child has ended or
  // has been killed for staying silent for all of `patience`.
  std::optional<std::string> read_line(std::chrono::seconds patience);
  // Once read_line() gives nothing, this says why: "was killed by signal 11 (Segmentation fault)".
  [[nodiscard]] const std::string& ending() const { return ending_; }
  [[nodiscard]] bool fell_silent() const { return fell_silent_; }

 private:
  void reap();

  pid_t pid_ = -1;
  int output_ = -1;
  std::string unread_;
  std::string ending_;
  bool fell_silent_ = false;
};

}  // namespace propane::tools
