// A list of tasks, run in child processes: a crash loses one task, and no process compiles more
// programs than the engine allows.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/json_writer.h"
#include "tools/child_process.h"

namespace propane::tools {

// The engine's limit may be on the programs that a process compiles, and not on those it has
// loaded. This suits tasks of one program each.
inline constexpr size_t kTasksPerChild = 48;
// After so many in a row, the system is better left alone.
inline constexpr int kMostCrashes = 3;

struct ChildAnswer {
  std::optional<Json> json;  // The child gave this to answer_parent().
  std::string trouble;       // If there is no answer, this says why.
  bool was_tried = true;
};

// This stands for each task that is left after kMostCrashes.
ChildAnswer not_tried();

struct ChildSweep {
  size_t tasks = 0;
  // The arguments make this program answer for the tasks from `begin` up to `end`, in order.
  std::function<std::vector<std::string>(size_t begin, size_t end)> arguments;
  std::chrono::seconds patience{};  // One task may take this long.
  size_t tasks_per_child = kTasksPerChild;
  // Silence may be a hung service, which must get no more work. So a silent child sets this flag,
  // if there is one, and no task is tried while it is set. Sweeps may share it.
  bool* is_hung = nullptr;
};

// Calls `on_answer` once for each task, in order.
void run_in_children(const ChildSweep& sweep,
                     const std::function<void(const ChildAnswer&)>& on_answer);

// A child calls this to answer for one task.
void answer_parent(const JsonValue& answer);
// Returns the next such answer, or nothing if the child has ended.
std::optional<Json> read_answer(ChildProcess& child, std::chrono::seconds patience);

}  // namespace propane::tools
