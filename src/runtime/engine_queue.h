// Runs a micro-batch's engine calls in order, on a thread of their own, while the host works on.
#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/engine.h"
#include "runtime/timeline.h"

namespace propane::runtime {

enum class EngineCalls { kRun, kSkip };

class EngineQueue {
 public:
  struct Call {
    engine::Program* program;
    std::vector<engine::Surface*> in, out;
  };

  EngineQueue(std::vector<Call> calls, Timeline& timeline);
  ~EngineQueue();

  // While no call is released.
  void set_mode(EngineCalls mode) { mode_ = mode; }
  // Lets the next call start once those before it are done.
  void release();
  // Until the first `count` calls are done. Throws what a call threw.
  void wait(size_t count);
  void wait_for_all() { wait(released_); }  // Only this thread changes that count.
  // Drops the calls that have not begun, waits for one that has, and starts over.
  void rewind() noexcept;

 private:
  void work(int threads);

  std::vector<Call> calls_;
  Timeline& timeline_;
  EngineCalls mode_ = EngineCalls::kRun;
  size_t awaited_ = 0;  // The host knows so many calls to be done.
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t released_ = 0;
  size_t done_ = 0;
  bool busy_ = false;
  bool stopping_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace propane::runtime
