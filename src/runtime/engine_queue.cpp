#include "runtime/engine_queue.h"

#include "base/parallel.h"

namespace propane::runtime {

EngineQueue::EngineQueue(std::vector<Call> calls, Timeline& timeline)
    : calls_(std::move(calls)),
      timeline_(timeline),
      thread_(&EngineQueue::work, this, thread_count()) {}

EngineQueue::~EngineQueue() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void EngineQueue::release() {
  {
    const std::lock_guard lock(mutex_);
    ++released_;
  }
  changed_.notify_all();
}

void EngineQueue::wait(size_t count) {
  if (count <= awaited_) return;
  timeline_.begin_wait(count);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return done_ >= count || failure_; });
  if (failure_) std::rethrow_exception(failure_);
  awaited_ = count;
  timeline_.end_wait();
}

void EngineQueue::rewind() noexcept {
  std::unique_lock lock(mutex_);
  released_ = 0;
  changed_.wait(lock, [&] { return !busy_; });
  done_ = awaited_ = 0;
  failure_ = nullptr;
}

void EngineQueue::work(int threads) {
  prefer_fast_cores();
  set_thread_count(threads);  // Each thread has its own count, and the emulator reads this one.
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return stopping_ || (done_ < released_ && !failure_); });
    if (stopping_) return;
    const Call& call = calls_[done_];
    busy_ = true;
    lock.unlock();
    std::exception_ptr failure;
    try {
      const auto begin = Span::Clock::now();
      if (mode_ == EngineCalls::kRun) call.program->run(call.in, call.out);
      timeline_.add_call(begin, Span::Clock::now());
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    busy_ = false;
    failure_ = failure;
    if (!failure) ++done_;
    changed_.notify_all();
  }
}

}  // namespace propane::runtime
