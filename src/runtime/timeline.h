// Where a session's time goes. Always on: it reads the clock once a task, and allocates nothing.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace propane::compiler {
struct Schedule;
}

namespace propane::runtime {

// Wall time since the session began; subtract two readings for a step's. The calling thread is
// always in one of host, wait and optimizer. On `emu`, the engine's time is the emulator's.
struct Times {
  double host_ms = 0;       // Working on micro-batches.
  double wait_ms = 0;       // Waiting for the engine.
  double optimizer_ms = 0;  // The gradient's norm, and the update.
  double engine_ms = 0;     // Engine calls run on their own thread.
  double overlap_ms = 0;    // The part of host_ms in which the engine was busy too.

  Times operator-(const Times& earlier) const {
    return {host_ms - earlier.host_ms, wait_ms - earlier.wait_ms,
            optimizer_ms - earlier.optimizer_ms, engine_ms - earlier.engine_ms,
            overlap_ms - earlier.overlap_ms};
  }
};

enum class Activity {
  kHost,
  kDispatch,  // Host work that lets the next engine call start.
  kWait,      // Until engine call `number` of the micro-batch is done, even if it already is.
  kOptimizer,
  kEngine,  // Engine call `number` of the micro-batch.
  kStep,    // Encloses the spans of optimizer step `number`.
};

// The total of one kind of host op, or of one engine program.
struct Kind {
  Activity activity;
  std::string_view name;
  double ms = 0;
};

struct Span {
  using Clock = std::chrono::steady_clock;

  Activity activity;
  std::string_view name;
  Clock::time_point begin, end;
  int64_t number = 0;

  [[nodiscard]] double ms() const {
    return std::chrono::duration<double, std::milli>(end - begin).count();
  }
};

class Timeline {
 public:
  // Gets a micro-batch's spans once it is over: the host's in order, then the engine's. Must not
  // throw.
  using Listener = std::function<void(std::span<const Span>)>;

  enum class Section { kMicroBatch, kGradientNorm, kUpdate };
  // Time counts while one lives. The engine must be idle when it dies.
  class Scope {
   public:
    Scope(Timeline& timeline, Section section);
    ~Scope() { timeline_.close(); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Timeline& timeline_;
  };

  // `schedule` must outlive it.
  explicit Timeline(const compiler::Schedule& schedule);

  [[nodiscard]] const Times& times() const { return times_; }
  [[nodiscard]] std::span<const Kind> kinds() const { return kinds_; }
  void listen(Listener listener) { listener_ = std::move(listener); }

  // The rest is for the session, the executable and the engine's queue.
  void begin_step() { step_begin_ = Span::Clock::now(); }
  void end_step(int64_t step) const;
  void begin_task(size_t index) { enter(task_kinds_[index]); }
  void end_tasks();
  // Between these, the host waits for the first `calls` engine calls of the micro-batch.
  void begin_wait(size_t calls);
  void end_wait() { enter(interrupted_); }
  // The engine's thread calls this, in order.
  void add_call(Span::Clock::time_point begin, Span::Clock::time_point end);

 private:
  int find_kind(Activity activity, std::string_view name);
  void enter(int kind, int64_t number = 0);
  void close();

  std::vector<Kind> kinds_;
  std::vector<int> task_kinds_, call_kinds_;
  Times times_;
  Listener listener_;
  Span::Clock::time_point step_begin_;

  // These belong to the section under way.
  std::vector<Span> spans_, calls_;
  int current_ = 0;
  int interrupted_ = 0;
};

}  // namespace propane::runtime
