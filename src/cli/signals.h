// Turns Ctrl-C, SIGTERM and a closed terminal into a request to stop.
#pragma once

namespace propane::cli {

// From now on they end the program at once, with kInterrupted. Call it before any thread starts.
void exit_on_signal();
// From now on they only make stop_requested() true.
void defer_signals();
bool stop_requested();

// While one lives, the first Ctrl-C only makes caught() true. After exit_on_signal().
class CatchInterrupt {
 public:
  CatchInterrupt();
  ~CatchInterrupt();
  CatchInterrupt(const CatchInterrupt&) = delete;
  CatchInterrupt& operator=(const CatchInterrupt&) = delete;

  [[nodiscard]] bool caught() const;
};

}  // namespace propane::cli
