#include "tools/serve/scheduler.h"

#include "base/error.h"
#include "commands/wording.h"
#include "tools/serve/connection.h"

namespace propane::tools::serve {

void Channel::push(Event event) {
  const std::lock_guard lock(mutex_);
  events_.push_back(std::move(event));
  changed_.notify_one();
}

void Channel::fail(const ApiError& error) {
  const std::lock_guard lock(mutex_);
  error_ = error;
  changed_.notify_one();
}

std::vector<Channel::Event> Channel::take(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return !events_.empty() || error_; });
  if (error_) throw ApiError(*error_);
  return std::exchange(events_, {});
}

std::shared_ptr<Channel> Scheduler::submit(std::vector<commands::TextJob> jobs, bool streams) {
  auto channel = std::make_shared<Channel>();
  const std::weak_ptr<Channel> weak = channel;
  Entries entries;
  for (commands::TextJob& job : jobs) {
    job.hooks.should_stop = [weak] { return weak.expired(); };
    job.hooks.on_text = [weak, streams, index = entries.size()](const std::string& text) {
      if (const auto open = weak.lock(); open && streams && !text.empty())
        open->push({index, text});
    };
    entries.push_back({weak, entries.size(), std::move(job)});
  }
  const std::lock_guard lock(mutex_);
  if (const Load now = count_places(); now.running + now.waiting + std::ssize(entries) > places_) {
    throw ApiError(Status::kTooManyRequests, "the queue is full; try again later, or raise --queue",
                   "rate_limit_exceeded");
  }
  waiting_.splice(waiting_.end(), entries);
  submitted_.notify_one();
  return channel;
}

Scheduler::Load Scheduler::load() {
  const std::lock_guard lock(mutex_);
  return count_places();
}

// First frees the places of those who left the queue. The caller holds the lock.
Scheduler::Load Scheduler::count_places() {
  std::erase_if(waiting_, [](const Entry& entry) { return entry.channel.expired(); });
  return {std::ssize(running_), std::ssize(waiting_)};
}

// Moves the next job to the end of `running_`. It waits a while for one if there is no other work.
std::optional<Scheduler::Entries::iterator> Scheduler::admit() {
  std::unique_lock lock(mutex_);
  if (running_.empty()) submitted_.wait_for(lock, kPollInterval, [&] { return !waiting_.empty(); });
  if (count_places().waiting == 0 || !generator_.has_room()) return std::nullopt;
  running_.splice(running_.end(), waiting_, waiting_.begin());
  return std::prev(running_.end());
}

void Scheduler::start(Entries::iterator entry) {
  entry->job.on_done = [this, entry](commands::GenerateResult result) {
    const std::lock_guard lock(mutex_);  // The place is free by the time that the client hears.
    if (const auto open = entry->channel.lock()) open->push({entry->index, "", std::move(result)});
    running_.erase(entry);
  };
  entry->job.on_error = [this, entry](const std::exception_ptr& failure) {
    try {
      std::rethrow_exception(failure);
    } catch (const Error& error) {
      fail(entry, std::next(entry), error);
    }
  };
  generator_.start(std::move(entry->job));
}

void Scheduler::fail(Entries::iterator first, Entries::iterator last, const std::exception& error) {
  const bool lacks_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  const std::string message =
      lacks_memory ? "out of memory; lower --batch-size or --context" : commands::message_of(error);
  {
    const std::lock_guard lock(mutex_);
    for (; first != last; first = running_.erase(first)) {
      if (const auto open = first->channel.lock()) open->fail({Status::kInternalError, message});
    }
  }
  if (!lacks_memory && dynamic_cast<const Error*>(&error) == nullptr) throw;
  notify_("a request failed: " + message);
}

void Scheduler::run(const std::function<bool()>& should_stop) {
  while (!should_stop()) {
    const std::optional<Entries::iterator> admitted = admit();
    try {
      if (admitted) {
        start(*admitted);
      } else if (!generator_.is_idle()) {
        generator_.step();
      }
    } catch (const std::exception& error) {
      fail(admitted.value_or(running_.begin()), running_.end(), error);
    }
  }
}

}  // namespace propane::tools::serve
