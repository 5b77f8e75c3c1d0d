// Takes jobs from many threads to the one that runs the model, first come, first served.
#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "commands/text_generator.h"
#include "tools/serve/api_error.h"

namespace propane::tools::serve {

// Carries what one request's jobs make. They end as soon as the request lets go of it.
class Channel {
 public:
  struct Event {
    size_t job;
    std::string text;
    std::optional<commands::GenerateResult> result;  // A job's last event has this, and no text.
  };

  void push(Event event);
  void fail(const ApiError& error);
  // Returns the new events, or none after `patience`. Throws the error that fail() was given.
  std::vector<Event> take(std::chrono::milliseconds patience);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Event> events_;
  std::optional<ApiError> error_;
};

class Scheduler {
 public:
  struct Load {
    int64_t running;
    int64_t waiting;
  };

  // At most `places` jobs run or wait.
  Scheduler(commands::TextGenerator& generator, int64_t places, Notify notify)
      : generator_(generator), places_(places), notify_(std::move(notify)) {}

  // Takes all the jobs, or throws ApiError. Their text comes as it is made only if `streams`.
  std::shared_ptr<Channel> submit(std::vector<commands::TextJob> jobs, bool streams);
  [[nodiscard]] Load load();
  [[nodiscard]] int64_t places() const { return places_; }

  // Runs the model on this thread until `should_stop`. A lack of memory, or an Error, fails only
  // the requests that it meets. Anything else, such as a DeviceError, is thrown too.
  void run(const std::function<bool()>& should_stop);

 private:
  struct Entry {
    std::weak_ptr<Channel> channel;
    size_t index;
    commands::TextJob job;
  };
  using Entries = std::list<Entry>;

  Load count_places();
  std::optional<Entries::iterator> admit();
  void start(Entries::iterator entry);
  void fail(Entries::iterator first, Entries::iterator last, const std::exception& error);

  commands::TextGenerator& generator_;
  int64_t places_;
  Notify notify_;
  std::mutex mutex_;
  std::condition_variable submitted_;
  Entries waiting_;
  Entries running_;  // Only the model's thread changes this.
};

}  // namespace propane::tools::serve
