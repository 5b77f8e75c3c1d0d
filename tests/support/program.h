// Runs the built program as a user would.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <optional>
#include <vector>

#include "support/files.h"

namespace propane::test {

struct Exit {
  int status = 0;  // Minus the signal's number, if one ended it.
  std::string out;
  std::string err;
};

struct Launch {
  std::string program = PROPANE_PROGRAM;  // Or a name on the PATH.
  std::optional<rlim_t> file_size_limit;
  std::optional<rlim_t> memory_limit;
};

class Process {
 public:
  // `arguments` are parted by spaces.
  Process(const std::filesystem::path& folder, const std::string& arguments, Launch launch = {}) {
    std::string line = " " + arguments;
    std::string& program = launch.program;
    std::vector<char*> argv = {program.data()};
    for (char& c : line) {
      if (c != ' ') continue;
      c = '\0';
      argv.push_back(&c + 1);
    }
    argv.push_back(nullptr);
    const int out = open(streams_.write("out", "").c_str(), O_WRONLY | O_CLOEXEC);
    const int err = open(streams_.write("err", "").c_str(), O_WRONLY | O_CLOEXEC);
    PROPANE_CHECK(out >= 0 && err >= 0, "cannot open the streams of {}", program);
    setenv("HF_HUB_OFFLINE", "1", 1);  // A mistyped path can read as a hub name.
    id_ = fork();
    PROPANE_CHECK(id_ >= 0, "cannot start {}", program);
    if (id_ == 0) {
      dup2(out, STDOUT_FILENO);
      dup2(err, STDERR_FILENO);
      const auto restrict_to = [](auto resource, std::optional<rlim_t> most) {
        const rlimit limit{most.value_or(0), most.value_or(0)};
        if (most) setrlimit(resource, &limit);
      };
      restrict_to(RLIMIT_FSIZE, launch.file_size_limit);
      restrict_to(RLIMIT_AS, launch.memory_limit);
      if (chdir(folder.c_str()) == 0) execvp(argv[0], argv.data());
      _exit(127);
    }
    close(out);
    close(err);
  }
  ~Process() {
    send(SIGKILL);
    reap(0);
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  [[nodiscard]] pid_t id() const { return id_; }
  bool running() { return !reap(WNOHANG); }
  void send(int signal) const {
    if (!status_) kill(id_, signal);
  }
  Exit wait() {
    reap(0);
    return {*status_, read(streams_ / "out"), read(streams_ / "err")};
  }

 private:
  bool reap(int options) {
    int status = 0;
    if (!status_ && waitpid(id_, &status, options) == id_) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    }
    return status_.has_value();
  }

  Scratch streams_;
  pid_t id_;
  std::optional<int> status_;
};

}  // namespace propane::test
