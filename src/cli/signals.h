// Turns Ctrl-C, SIGTERM and a closed terminal into a request to stop.
#pragma once

namespace propane::cli {

// From now on they end the program at once, with kInterrupted. Call it before any thread starts.
void exit_on_signal();
// From now on they only make stop_requested() true.
void defer_signals();
bool stop_requested();

}  // namespace propane::cli
