// Threads of the standard library, for ThreadSanitizer, which cannot see how OpenMP synchronizes.
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "base/parallel/workers.h"

namespace propane {
namespace {

// A team helps one calling thread.
class Team {
 public:
  ~Team() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    posted_.notify_all();
    for (std::thread& helper : helpers_) helper.join();
  }

  void run(size_t workers, detail::Work work, void* context) {
    while (helpers_.size() + 1 < workers) helpers_.emplace_back([this] { help(); });
    std::unique_lock lock(mutex_);
    work_ = work;
    context_ = context;
    unclaimed_ = unfinished_ = workers;
    posted_.notify_all();
    take_work(lock);
    finished_.wait(lock, [this] { return unfinished_ == 0; });
  }

 private:
  void help() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      take_work(lock);
      posted_.wait(lock, [this] { return stopping_ || unclaimed_ > 0; });
    }
  }

  void take_work(std::unique_lock<std::mutex>& lock) {
    while (unclaimed_ > 0) {
      const size_t worker = --unclaimed_;
      lock.unlock();
      work_(context_, worker);
      lock.lock();
      if (--unfinished_ == 0) finished_.notify_one();
    }
  }

  std::vector<std::thread> helpers_;
  std::mutex mutex_;
  std::condition_variable posted_, finished_;
  detail::Work work_ = nullptr;
  void* context_ = nullptr;
  size_t unclaimed_ = 0, unfinished_ = 0;
  bool stopping_ = false;
};

}  // namespace

void detail::run_workers(size_t workers, Work work, void* context) {
  thread_local Team team;
  team.run(workers, work, context);
}

}  // namespace propane
