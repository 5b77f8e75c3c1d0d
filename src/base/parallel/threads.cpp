// A pool of standard threads. The caller never waits for a helper that has not begun, so a helper
// whose core has been taken away delays only the range that it holds.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "base/parallel.h"
#include "base/parallel/workers.h"

namespace propane {
namespace {

// A thread waits here for an atomic to change. It polls across the gap between two kernels, since
// waking takes longer than many of them, and then sleeps, so that its core is free for others.
class Signal {
 public:
  template <class Test>
  void wait(const Test& is_ready) {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::microseconds kPolling(200);
    for (const auto end = Clock::now() + kPolling; Clock::now() < end; std::this_thread::yield()) {
      if (is_ready()) return;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, is_ready);
    --sleepers_;
  }

  void notify() {
    if (sleepers_ == 0) return;
    const std::scoped_lock lock(mutex_);
    changed_.notify_all();
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// A team helps one calling thread.
class Team {
 public:
  ~Team() {
    stopping_ = true;
    posted_.notify();
    for (std::thread& helper : helpers_) helper.join();
  }

  void run(size_t workers, detail::Work work, void* context) {
    while (std::ssize(helpers_) + 1 < thread_count()) {
      helpers_.emplace_back([this, worker = helpers_.size() + 1] { help(worker); });
    }
    workers_ = workers;
    work_ = work;
    context_ = context;
    open_ = ++jobs_;
    posted_.notify();
    work(context, 0);
    open_ = 0;
    left_.wait([this] { return inside_ == 0; });
  }

 private:
  void help(size_t worker) {
    for (uint64_t done = 0, job = 0;; done = job) {
      posted_.wait([&] { return stopping_ || ((job = open_) > done && worker < workers_); });
      if (stopping_) return;
      // The caller cannot leave while we are inside, so the job is safe if it is still open.
      ++inside_;
      if (open_ == job && worker < workers_) work_(context_, worker);
      if (--inside_ == 0) left_.notify();
    }
  }

  std::vector<std::thread> helpers_;
  Signal posted_, left_;
  detail::Work work_ = nullptr;
  void* context_ = nullptr;
  uint64_t jobs_ = 0;
  std::atomic<uint64_t> open_ = 0;  // It holds the number of the job that helpers may join, or 0.
  std::atomic<size_t> workers_ = 0, inside_ = 0;
  std::atomic<bool> stopping_ = false;
};

}  // namespace

void detail::run_workers(size_t workers, Work work, void* context) {
  thread_local Team team;
  team.run(workers, work, context);
}

}  // namespace propane
