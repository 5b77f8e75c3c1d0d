// Continues sequences on the host or an engine, keeping what their later tokens need in a cache.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>

#include "base/notice.h"
#include "device/planner.h"
#include "device/race.h"

namespace propane::gpu {
class Prefill;
}

namespace propane::generate {

enum class Side { kHost, kEngine, kGpu };

// Decoding takes one token of each of some sequences, and gives logits. Prefill takes many tokens
// of one, and gives none.
struct Sides {
  Side prefill = Side::kHost;
  Side decode = Side::kHost;

  [[nodiscard]] bool uses(Side side) const { return prefill == side || decode == side; }
  bool operator==(const Sides&) const = default;
};

struct DecoderOptions {
  int64_t capacity = 0;  // It counts the tokens of one sequence.
  int sequences = 1;
  Sides sides;
  compiler::Request request;  // It gives the precision, the scaling and int8.
  device::Target target{.memory_bytes = usable_memory_bytes()};
  engine::Engine* engine = nullptr;
  gpu::Prefill* gpu =
      nullptr;  // For prefill on kGpu, which is always checked and never taken over.
  // With these, the engine must first agree with the host, which takes over a phase that fails.
  std::optional<device::VerdictCache> verdicts;
  Sides required;      // A phase that is kEngine here is never taken over: its failure is thrown.
  bool races = false;  // The host also takes over a phase at which it is the faster.
  Notify notify = ignore_notice;
};

// Says how many executables the engine may come to hold for such a decoder.
int64_t engine_executables(Sides sides, int64_t capacity);

class Decoder {
 public:
  struct Token {
    int sequence = 0;
    int32_t id = 0;
  };

  // `weights`, the engine and the GPU must outlive it. Throws Refusal if the model or the cache
  // does not fit.
  Decoder(runtime::WeightStore& weights, DecoderOptions options);

  // Moves to a cache of this larger capacity. If that does not fit, throws Refusal and changes
  // nothing.
  void grow(int64_t capacity);
  // Compiles now what feeding so many tokens next would, to keep that out of a timing.
  void prepare(int64_t tokens, int sequence = 0);

  // These three throw Refusal or DeviceError if a device fails in a phase that the host may not
  // take over.

  // Appends as many of `tokens` as one micro-batch takes, and says how many that was.
  int64_t prefill(std::span<const int32_t> tokens, int sequence);
  // Appends each token to its own sequence.
  void decode(std::span<const Token> tokens);
  // Prefills all the tokens but the last, decodes that, and returns its logits.
  std::span<const float> feed(std::span<const int32_t> tokens, int sequence = 0);

  // The sequence must have been in the latest decode(). They are valid until the next call.
  [[nodiscard]] std::span<const float> logits(int sequence) const;
  // Makes `sequence` the first `count` tokens of `from`, which may be itself.
  void branch(int sequence, int from, int64_t count);
  void reset(int sequence = 0) { branch(sequence, sequence, 0); }

  [[nodiscard]] int64_t position(int sequence = 0) const { return places_[sequence].position; }
  [[nodiscard]] int64_t capacity() const { return options_.capacity; }
  [[nodiscard]] int sequences() const { return options_.sequences; }
  // They are as asked for, unless the host has taken over.
  [[nodiscard]] Sides sides() const { return options_.sides; }
  [[nodiscard]] const DecoderOptions& options() const { return options_; }

 private:
  using Phase = Side Sides::*;
  using Place = runtime::Place;

  // An executable runs on these rows of this cache.
  struct Binding {
    runtime::KvCache& cache;
    std::vector<Place> places;
  };

  device::GenerationPlan make_plan(int64_t capacity);
  [[nodiscard]] std::unique_ptr<runtime::KvCache> make_cache(const device::GenerationPlan& plan,
                                                             int sequences) const;
  [[nodiscard]] bool may_fall(Phase phase) const;
  void clear_free_slots();
  void fall_to_host(Phase phase, std::string_view cause);
  void leave_engine(Phase phase);
  [[nodiscard]] device::HostCheck host_check(int64_t length, const Binding& binding) const;
  void check_gpu();
  Binding bind_prefill(int sequence);
  void try_engine(Phase phase, int64_t length, const Binding& binding);
  runtime::Executable& load(const compiler::Schedule& schedule, const Binding& binding);
  device::Verdict check(const compiler::Schedule& schedule, const Binding& binding);
  void run_race(device::Race& race, const compiler::Schedule& schedule, const Binding& binding);
  runtime::Executable& executable_for(Phase phase, int64_t tokens, int sequence = 0);
  bool try_run(Phase phase, runtime::Executable& executable, const runtime::Feed& feed);

  runtime::WeightStore& weights_;
  DecoderOptions options_;
  device::GenerationPlan plan_;
  std::unique_ptr<runtime::KvCache> cache_;
  // A program takes a cache whole, so the engine prefills one of several sequences in this copy.
  std::unique_ptr<runtime::KvCache> lone_cache_;
  std::map<std::pair<Side, int64_t>, runtime::Executable> executables_;
  std::vector<Place> places_;  // Each sequence's next token goes here.
  // The latest decode() ran these rows through this.
  std::vector<int32_t> row_ids_;
  std::vector<Place> row_places_;
  const runtime::Executable* decoded_ = nullptr;
};

}  // namespace propane::generate
