#include "generate/generate.h"

#include <algorithm>
#include <chrono>
#include <tuple>

#include "base/refusal.h"

namespace propane::generate {
namespace {

// A step prefills about so many tokens, so that a long prompt does not hold up the other texts.
constexpr int64_t kPrefillPerStep = 256;

}  // namespace

int64_t Settings::capacity_for(int64_t prompt_tokens) const {
  const int64_t all = prompt_tokens + max_tokens;
  return context > 0 ? std::min(all, context) : all;
}

Generator::Generator(Decoder& decoder, int64_t context)
    : decoder_(decoder), context_(context), sequences_(decoder.sequences()) {
  for (int sequence = 0; sequence < decoder.sequences(); ++sequence) forget(sequence);
}

void Generator::forget(int sequence) {
  sequences_[sequence] = {};
  decoder_.reset(sequence);
}

template <class Work>
void Generator::attempt(Running& running, const Work& work) {
  try {
    work();
  } catch (const Refusal&) {
    running.failure = std::current_exception();
    running.is_done = true;
  }
}

template <class Work>
double Generator::time(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  seconds_ += taken.count();
  return taken.count();
}

void Generator::reserve(int64_t tokens) {
  const int64_t capacity = decoder_.capacity();
  if (tokens <= capacity) return;
  // Where the memory cannot hold twice as much, it may hold less.
  for (int64_t spare = std::min(2 * capacity, context_) - tokens; spare > 0; spare /= 2) {
    try {
      return decoder_.grow(tokens + spare);
    } catch (const Refusal&) {
      if (decoder_.capacity() > capacity) throw;  // It was the engine that failed.
    }
  }
  decoder_.grow(tokens);
}

void Generator::start(Job job) {
  PROPANE_CHECK(has_room() && !job.prompt.empty(), "no room, or no prompt");
  reserve(std::ssize(job.prompt));
  const bool is_done = job.settings.max_tokens == 0;
  running_.push_back({.job = std::move(job), .is_done = is_done});
}

// The prompt's last token is read again even if it is there, for its logits.
int64_t Generator::shared_with(const Job& job, int sequence) const {
  const Sequence& held = sequences_[sequence];
  const auto usable =
      std::span(held.tokens).first(job.goes_on ? decoder_.position(sequence) : held.prefilled);
  return std::ranges::mismatch(usable, std::span(job.prompt).first(job.prompt.size() - 1)).in1 -
         usable.begin();
}

// The best free sequence is one that the prompt goes on from, since that forgets nothing.
// Otherwise it is the one that has lain longest.
int Generator::choose_sequence(const Job& job) const {
  int best = -1;
  std::pair<int64_t, int64_t> best_rank;
  for (int sequence = 0; sequence < decoder_.sequences(); ++sequence) {
    if (std::ranges::count(running_, sequence, &Running::sequence) > 0) continue;
    const Sequence& held = sequences_[sequence];
    const int64_t kept = shared_with(job, sequence) >= held.prefilled ? held.prefilled : -1;
    const std::pair rank(kept, -held.started);
    if (best < 0 || rank > best_rank) std::tie(best, best_rank) = std::pair(sequence, rank);
  }
  return best;
}

// This waits for the job's turn to prefill, since by then the earlier prompts are in the cache.
void Generator::place(Running& running) {
  Job& job = running.job;
  const int own = choose_sequence(job);
  int from = own;
  int64_t shared = shared_with(job, own);
  for (int other = 0; other < decoder_.sequences(); ++other) {
    if (const int64_t count = shared_with(job, other); count > shared)
      std::tie(from, shared) = std::pair(other, count);
  }
  decoder_.branch(own, from, shared);
  Sequence& sequence = sequences_[own];
  sequence.prefilled = std::min(shared, sequences_[from].prefilled);
  sequence.tokens = std::move(job.prompt);
  sequence.started = ++started_;
  if (const Settings& with = job.settings; !job.goes_on || !sequence.sampler)
    sequence.sampler.emplace(with.temperature, with.seed, with.top_k, with.top_p, with.min_p);
  running.sequence = own;
  running.made.reused_tokens = shared;
  decoder_.prepare(std::ssize(unread(own)), own);
}

std::span<const int32_t> Generator::unread(int sequence) const {
  return std::span(sequences_[sequence].tokens).subspan(decoder_.position(sequence));
}

// Returns what is left of the step's budget of tokens.
int64_t Generator::prefill(Running& running, int64_t budget) {
  if (running.sequence < 0) place(running);
  const int own = running.sequence;
  while (budget > 0 && unread(own).size() > 1) {
    const bool follows_prefill = sequences_[own].prefilled == decoder_.position(own);
    running.made.seconds +=
        time([&] { budget -= decoder_.prefill(unread(own).first(unread(own).size() - 1), own); });
    if (follows_prefill) sequences_[own].prefilled = decoder_.position(own);
  }
  return budget;
}

// Returns false if the memory cannot hold the job's newest token.
bool Generator::make_room(Running& running) {
  Sequence& sequence = sequences_[running.sequence];
  std::vector<int32_t>& tokens = sequence.tokens;
  if (const int64_t most = running.job.settings.context; most > 0 && std::ssize(tokens) > most) {
    tokens.erase(tokens.begin(), tokens.end() - ceil_div(most, 2));
    decoder_.reset(running.sequence);
    sequence.prefilled = 0;
  }
  try {
    reserve(std::ssize(tokens));
  } catch (const Refusal& refusal) {
    if (decoder_.capacity() >= std::ssize(tokens)) throw;  // It was the engine that failed.
    decoder_.options().notify(
        fmt::format("a text ends at {} tokens: {}", tokens.size(), refusal.what()));
    return false;
  }
  return true;
}

void Generator::pick(const Running& running) {
  Sequence& sequence = sequences_[running.sequence];
  std::span<const float> logits = decoder_.logits(running.sequence);
  if (const double penalty = running.job.settings.repetition_penalty; penalty != 1) {
    penalize_repeats(logits, sequence.tokens, penalty, penalized_);
    logits = penalized_;
  }
  sequence.tokens.push_back(sequence.sampler.value().pick(logits));
}

void Generator::decode() {
  std::vector<Running*> ready;
  batch_.clear();
  for (Running& running : running_) {
    if (running.is_done || running.sequence < 0 || unread(running.sequence).size() > 1) continue;
    ready.push_back(&running);
    batch_.push_back({running.sequence, unread(running.sequence).front()});
  }
  if (ready.empty()) return;
  const double seconds = time([&] {
    decoder_.decode(batch_);
    for (Running* running : ready) attempt(*running, [&] { pick(*running); });
  });
  for (Running* running : ready) {
    if (running->failure) continue;
    Continuation& made = running->made;
    made.seconds += seconds;
    if (made.ids.empty()) made.prompt_seconds = made.seconds;
    made.ids.push_back(sequences_[running->sequence].tokens.back());
    running->is_done = !running->job.on_token(made.ids.back()) ||
                       std::ssize(made.ids) == running->job.settings.max_tokens ||
                       !make_room(*running);
  }
}

void Generator::finish() {
  for (auto next = running_.begin(); next != running_.end();) {
    if (!next->is_done) {
      ++next;
      continue;
    }
    Running done = std::move(*next);
    next = running_.erase(next);
    if (done.failure) forget(done.sequence);
    done.failure ? done.job.on_error(done.failure) : done.job.on_done(std::move(done.made));
  }
}

void Generator::step() {
  try {
    finish();
    int64_t budget = kPrefillPerStep;
    for (Running& running : running_) {
      if (budget > 0) attempt(running, [&] { budget = prefill(running, budget); });
    }
    decode();
    for (Running& running : running_) {
      if (!running.is_done && running.made.ids.empty()) running.is_done = running.job.should_stop();
    }
    finish();
  } catch (...) {
    running_.clear();
    for (int sequence = 0; sequence < decoder_.sequences(); ++sequence) forget(sequence);
    throw;
  }
}

void Generator::run(std::vector<Job> jobs) {
  // Growing in mid-run would compile everything again, and a refusal should come first.
  int64_t most = 0;
  for (const Job& job : jobs)
    most = std::max(most, job.settings.capacity_for(std::ssize(job.prompt)));
  reserve(most);
  for (auto next = jobs.begin(); next != jobs.end() || !is_idle(); step()) {
    while (next != jobs.end() && has_room()) start(std::move(*next++));
  }
}

}  // namespace propane::generate
