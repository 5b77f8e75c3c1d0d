// Turns Ctrl-C, SIGTERM and a closed terminal into a request to stop.
#pragma once

#include <exception>
#include <functional>

namespace propane::commands {

// Runs an action that ends or suspends the program, with the terminal put back as it was found.
using StepAside = void (*)(const std::function<void()>& action);

// From now on the signals end the program at once, with kInterrupted. Call it before any thread
// starts. With `step_aside`, Ctrl-Z and Ctrl-\ go through it too.
void exit_on_signal(StepAside step_aside = nullptr);
// From now on the signals only make stop_requested() true.
void defer_signals();
bool stop_requested();

// Work that has files to remove throws this when a stop is requested, so that the stack unwinds.
struct Interrupted : std::exception {};

// While one lives, `action` runs, on another thread, before a signal ends the program.
class BeforeSignalExit {
 public:
  explicit BeforeSignalExit(std::function<void()> action);
  ~BeforeSignalExit();
  BeforeSignalExit(const BeforeSignalExit&) = delete;
  BeforeSignalExit& operator=(const BeforeSignalExit&) = delete;
};

// While one lives, the first Ctrl-C only makes caught() true. Call exit_on_signal() first.
class CatchInterrupt {
 public:
  CatchInterrupt();
  ~CatchInterrupt();
  CatchInterrupt(const CatchInterrupt&) = delete;
  CatchInterrupt& operator=(const CatchInterrupt&) = delete;

  [[nodiscard]] bool caught() const;
};

}  // namespace propane::commands
