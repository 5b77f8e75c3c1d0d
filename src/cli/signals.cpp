#include "cli/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "cli/command.h"

namespace propane::cli {
namespace {

std::atomic<bool> deferred = false;
std::atomic<bool> requested = false;

// A second signal does not cut the save short: `timeout` and job schedulers send two.
void on_signal(int /*number*/) {
  if (!deferred) _exit(kInterrupted);
  requested = true;
}

}  // namespace

void exit_on_signal() {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // As under nohup.
}

void defer_signals() {
  // Ctrl-C also ends the `tee` that was reading our output.
  std::signal(SIGPIPE, SIG_IGN);
  deferred = true;
}

bool stop_requested() { return requested; }

}  // namespace propane::cli
