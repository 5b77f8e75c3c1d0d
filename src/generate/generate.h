// Continues many prompts at once: each step makes a token for every one, and a job that ends leaves
// its place to the next (Yu et al., 2022).
#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "generate/decoder.h"
#include "generate/sampler.h"

namespace propane::generate {

struct Settings {
  int64_t max_tokens = 256;
  double temperature = 0.8;
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;  // It applies to all tokens that the model sees, the prompt's too.
  int64_t seed = 0;
  int64_t context = 0;  // Unless it is 0, a text that passes so many tokens keeps the last half.

  // Says how many tokens a decoder must hold to continue such a prompt.
  [[nodiscard]] int64_t capacity_for(int64_t prompt_tokens) const;
};

struct Continuation {
  std::vector<int32_t> ids;
  int64_t reused_tokens = 0;  // So many of the prompt's tokens were in the cache already.
  // Neither counts compiling, callbacks, or the prefill of other jobs.
  double prompt_seconds = 0;  // It ends at the first id.
  double seconds = 0;         // It includes the prompt.
};

using OnError = std::function<void(std::exception_ptr)>;

struct Job {
  std::vector<int32_t> prompt;  // It must not be empty.
  Settings settings;
  // The job goes on from its sequence's last, as a turn of a chat does. It takes over the random
  // numbers, and also reuses decoded tokens, which prefill would have rounded differently.
  bool goes_on = false;
  // Gets each id, and returns whether to go on.
  std::function<bool(int32_t)> on_token = [](int32_t) { return true; };
  // It is polled after a step that leaves some of the prompt unread.
  std::function<bool()> should_stop = [] { return false; };
  std::function<void(Continuation)> on_done = [](const Continuation&) {};
  // It is called instead for a Refusal that is this job's alone. Unless it throws, the others go
  // on.
  OnError on_error = std::rethrow_exception;
};

// A beginning that a prompt shares with anything in the cache is not read again. On the host, a
// job's ids do not depend on the other jobs.
class Generator {
 public:
  // Nothing else may feed the decoder while this lives. Its cache doubles as the jobs need, but
  // not past `context` unless a job needs that.
  explicit Generator(Decoder& decoder, int64_t context = 0);

  [[nodiscard]] bool has_room() const { return std::ssize(running_) < decoder_.sequences(); }
  [[nodiscard]] bool is_idle() const { return running_.empty(); }
  // There must be room. Throws Refusal if the memory cannot hold the prompt.
  void start(Job job);
  // Prefills a little, and decodes a token for each job whose prompt is read. If it throws, it has
  // dropped every job.
  void step();
  // Takes every job to its end, in order of starting.
  void run(std::vector<Job> jobs);
  // The time of all the steps so far, counted as in Continuation.
  [[nodiscard]] double seconds() const { return seconds_; }

 private:
  struct Sequence {
    std::vector<int32_t> tokens;  // The cache holds these up to the decoder's position.
    int64_t prefilled = 0;        // Prefill wrote so many of them.
    int64_t started = 0;          // A later job has a higher number.
    std::optional<Sampler> sampler;
  };
  struct Running {
    Job job;
    int sequence = -1;  // It has none until its prefill starts.
    Continuation made;
    bool is_done = false;
    std::exception_ptr failure;
  };

  template <class Work>
  double time(const Work& work);
  template <class Work>
  static void attempt(Running& running, const Work& work);
  void forget(int sequence);
  void reserve(int64_t tokens);
  [[nodiscard]] int64_t shared_with(const Job& job, int sequence) const;
  [[nodiscard]] int choose_sequence(const Job& job) const;
  void place(Running& running);
  bool make_room(Running& running);
  [[nodiscard]] std::span<const int32_t> unread(int sequence) const;
  int64_t prefill(Running& running, int64_t budget);
  void pick(const Running& running);
  void decode();
  void finish();

  Decoder& decoder_;
  int64_t context_;
  std::vector<Sequence> sequences_;
  std::vector<Running> running_;  // The oldest is first.
  int64_t started_ = 0;
  double seconds_ = 0;
  std::vector<Decoder::Token> batch_;
  std::vector<float> penalized_;
};

}  // namespace propane::generate
