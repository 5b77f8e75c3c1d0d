#include "generate/decoder.h"

#include <algorithm>
#include <array>

#include "device/device.h"
#include "gpu/prefill.h"

namespace propane::generate {
namespace {

using device::kDecodeLength;
using device::Verdict;

// fp16 reaches 0.03 on GPT-2's logits; a wrong op, binding or stride is near 1.
constexpr device::Tolerance kTolerance{.relative = 0.1}, kInt8Tolerance{.relative = 0.25};
// A GPU has other kernels for a few tokens than for the many of a prompt.
constexpr int64_t kGpuTokensChecked = 64;
constexpr std::string_view kGpuOverflow =
    "the model's activations are too large for the GPU's fp16";

// The length of the executable that should take the first of so many tokens to prefill.
int64_t prefill_length(Side side, int64_t tokens) {
  // The host computes only the tokens that are there, so one length serves every prompt.
  if (side == Side::kHost) return 256;
  // The engine has only two, as each holds the baked weights again. The long one is predicted to
  // cost up to four short ones, so it must be nearly full.
  return tokens > 192 ? 256 : 64;
}

const char* phase_name(Side Sides::* phase) {
  return phase == &Sides::decode ? "decoding" : "prefill";
}

Refusal gpu_failure(std::string_view cause) {
  return {fmt::format("prefill on the GPU failed: {}", cause), {{Setting::kPrefillDevice, "cpu"}}};
}

}  // namespace

int64_t engine_executables(Sides sides, int64_t capacity) {
  const int64_t lengths =
      prefill_length(Side::kEngine, capacity - 1) == prefill_length(Side::kEngine, 1) ? 1 : 2;
  return (sides.prefill == Side::kEngine ? lengths : 0) + (sides.decode == Side::kEngine ? 1 : 0);
}

Decoder::Decoder(runtime::WeightStore& weights, DecoderOptions options)
    : weights_(weights), options_(std::move(options)) {
  for (int sequence = 0; sequence < sequences(); ++sequence) places_.push_back({sequence, 0});
  options_.request.rows = sequences();
  options_.request.frozen_dtype = weights_.frozen().dtype;
  if (sides().uses(Side::kEngine) && options_.verdicts)
    options_.verdicts = options_.verdicts->with(weights_);
  grow(capacity());
  if (sides().prefill == Side::kGpu) check_gpu();
}

void Decoder::grow(int64_t capacity) {
  device::GenerationPlan plan = make_plan(capacity);
  std::unique_ptr<runtime::KvCache> cache = make_cache(plan, sequences());
  for (const auto [sequence, count] : places_) {
    if (count > 0) cache->copy(*cache_, {sequence, 0}, count, sequence);
  }
  plan_ = std::move(plan);
  options_.capacity = options_.request.cache_capacity = capacity;
  // The engine's programs go first, as they hold the weights. The host's lend theirs to the next.
  std::erase_if(executables_, [](const auto& entry) { return entry.first.first == Side::kEngine; });
  const auto old_executables = std::exchange(executables_, {});
  lone_cache_.reset();
  cache_ = std::move(cache);
  prepare(1);
}

device::GenerationPlan Decoder::make_plan(int64_t capacity) {
  PROPANE_CHECK(capacity > 0, "a cache of {} tokens", capacity);
  compiler::Request request = options_.request;
  request.cache_capacity = capacity;
  const bool on_gpu = sides().prefill == Side::kGpu;
  const uint64_t gpu_bytes = on_gpu ? options_.gpu->memory_need(capacity, sequences()) : 0;
  device::Target target = options_.target;
  // The old cache lives until the new one has its tokens.
  for (const Shape& shape : plan_.caches)
    target.memory_bytes -= sequences() * shape.elements() * size_of(plan_.cache_dtype);
  const auto plan_for = [&](Sides wanted) {
    // The checks run on the host.
    return device::plan_generation(
        weights_.model(), request, target, engine_executables(wanted, capacity),
        wanted.uses(Side::kHost) || options_.verdicts || on_gpu, gpu_bytes);
  };
  device::GenerationPlan plan = plan_for(sides());
  const std::optional<Refusal> unsuited = plan.engine_refusal;
  if (unsuited && (!may_fall(&Sides::prefill) || !may_fall(&Sides::decode))) throw *unsuited;
  if (unsuited) plan = plan_for({});
  if (plan.refusal) throw *plan.refusal;
  if (unsuited) {
    options_.notify(fmt::format("{} will run on the CPU: {}", on_gpu ? "decoding" : "generation",
                                unsuited->what()));
    options_.sides = {on_gpu ? Side::kGpu : Side::kHost};
  }
  // This reads every weight, so it follows the refusals.
  if (sides().uses(Side::kEngine))
    plan.engine.request.peaks = cache_ ? plan_.engine.request.peaks : device::find_peaks(weights_);
  return plan;
}

std::unique_ptr<runtime::KvCache> Decoder::make_cache(const device::GenerationPlan& plan,
                                                      int sequences) const {
  return std::make_unique<runtime::KvCache>(
      plan.caches, sequences, plan.cache_dtype,
      sides().uses(Side::kEngine) ? options_.engine : nullptr);
}

bool Decoder::may_fall(Phase phase) const {
  return options_.verdicts && options_.required.*phase == Side::kHost;
}

// The host reads the same cache, so it can take over at any token.
void Decoder::leave_engine(Phase phase) {
  std::erase_if(executables_, [&](const auto& entry) {
    return entry.first.first == Side::kEngine &&
           (entry.first.second == kDecodeLength) == (phase == &Sides::decode);
  });
  if (may_fall(phase)) options_.sides.*phase = Side::kHost;
}

// A run that failed may have left infinities there, which no mask hides from an engine.
void Decoder::clear_free_slots() {
  for (const Place place : places_) cache_->clear(place, cache_->capacity() - place.position);
  if (lone_cache_) lone_cache_->clear({}, lone_cache_->capacity());
}

void Decoder::fall_to_host(Phase phase, std::string_view cause) {
  const std::string failure = fmt::format("{} on the engine failed: {}", phase_name(phase), cause);
  leave_engine(phase);
  clear_free_slots();
  if (!may_fall(phase)) throw Refusal(failure, {{Setting::kDevice, "cpu"}});
  options_.notify(failure + "; it will run on the CPU");
}

Decoder::Binding Decoder::bind_prefill(int sequence) {
  if (sides().prefill != Side::kEngine || sequences() == 1) return {*cache_, {places_[sequence]}};
  if (!lone_cache_) lone_cache_ = make_cache(plan_, 1);
  lone_cache_->copy(*cache_, {sequence, 0}, position(sequence), 0);
  return {*lone_cache_, {{0, position(sequence)}}};
}

runtime::Executable& Decoder::load(const compiler::Schedule& schedule, const Binding& binding) {
  return executables_
      .try_emplace({Side::kEngine, schedule.decisions.micro_batch.seq}, schedule, weights_,
                   options_.engine, &binding.cache)
      .first->second;
}

// Baked programs hold the model's own weights, so those are what is tried, in the cache's free
// slots.
Verdict Decoder::check(const compiler::Schedule& schedule, const Binding& binding) {
  if (!options_.verdicts) return {};
  return options_.verdicts->find_or(schedule, [&] {
    return host_check(schedule.decisions.micro_batch.seq, binding).judge(load(schedule, binding));
  });
}

device::HostCheck Decoder::host_check(int64_t length, const Binding& binding) const {
  const bool int8 = options_.request.int8.mode != Quantize::kNone;
  return {weights_, device::for_length(plan_.host, length), binding.cache, binding.places,
          int8 ? kInt8Tolerance : kTolerance};
}

// The GPU must write the host's keys and values, and an engine must then see them.
void Decoder::check_gpu() {
  std::vector<Place> places = places_;
  bool fits = true;
  Verdict verdict = host_check(kGpuTokensChecked, {*cache_, {places.back()}})
                        .judge([&](const runtime::Feed& feed) {
                          places.back().position =
                              std::min(feed.places[0].position + feed.seq, capacity() - 1);
                          return fits = options_.gpu->run(feed.tokens, *cache_, feed.places[0]);
                        });
  if (!fits) throw gpu_failure(kGpuOverflow);
  if (verdict.passed() && sides().decode == Side::kEngine) {
    verdict = host_check(kDecodeLength, {*cache_, places}).judge(executable_for(&Sides::decode, 1));
    verdict.cause = "the engine misreads its cache: " + verdict.cause;
  }
  if (!verdict.passed()) throw gpu_failure(verdict.cause);
}

// The host reads only the slots before a token, so the race is run amid the free ones.
void Decoder::run_race(device::Race& race, const compiler::Schedule& schedule,
                       const Binding& binding) {
  std::vector<Place> places = binding.places;
  const int64_t length = schedule.decisions.micro_batch.seq;
  const int64_t used = std::ranges::max(places, {}, &Place::position).position;
  const device::Sample sample = device::Sample::random(
      weights_.model().vocabulary(), std::ssize(places), std::min(length, capacity() - used));
  for (Place& place : places) place.position = (used + capacity() - sample.seq) / 2;
  const runtime::Feed feed{.tokens = sample.tokens, .seq = sample.seq, .places = places};
  runtime::Executable host(compile(weights_.model(), device::for_length(plan_.host, length)),
                           weights_, nullptr, &binding.cache);
  race.time_host([&] { static_cast<void>(host.run(feed)); });
  runtime::Executable& engine = load(schedule, binding);
  race.time_engine([&] { static_cast<void>(engine.run(feed)); });
}

// Loads the engine's executable of this length, or else gives the phase to the host.
void Decoder::try_engine(Phase phase, int64_t length, const Binding& binding) {
  const compiler::Schedule schedule =
      compile(weights_.model(), device::for_length(plan_.engine, length));
  std::optional<device::Race> race;
  if (options_.races && options_.verdicts && may_fall(phase))
    race.emplace(*options_.verdicts, schedule, plan_.host.request);
  Verdict verdict;
  try {
    if (!race || !race->is_lost()) {
      verdict = check(schedule, binding);
      if (verdict.passed()) load(schedule, binding);
      if (verdict.passed() && race && !race->is_decided()) run_race(*race, schedule, binding);
    }
  } catch (const DeviceError& error) {
    if (!options_.verdicts) throw;
    verdict = {Verdict::kFailed, error.what()};
  }
  if (!verdict.passed()) {
    const bool is_wrong = verdict.kind == Verdict::kWrong;
    fall_to_host(phase, verdict.cause + (is_wrong ? ", perhaps since fp16 cannot hold them" : ""));
  } else if (race) {
    if (race->is_lost()) leave_engine(phase);
    options_.notify(fmt::format("{} will run on the {}: {}", phase_name(phase),
                                race->is_lost() ? "CPU" : "engine", race->describe()));
  }
}

runtime::Executable& Decoder::executable_for(Phase phase, int64_t tokens, int sequence) {
  for (;;) {
    const Side side = options_.sides.*phase;
    const int64_t length = phase == &Sides::decode ? kDecodeLength : prefill_length(side, tokens);
    if (const auto found = executables_.find({side, length}); found != executables_.end())
      return found->second;
    if (side == Side::kHost) {
      executables_.try_emplace({side, length},
                               compile(weights_.model(), device::for_length(plan_.host, length)),
                               weights_, nullptr, cache_.get());
    } else {
      try_engine(phase, length,
                 length == kDecodeLength ? Binding{*cache_, places_} : bind_prefill(sequence));
    }
  }
}

// Returns false if the engine failed, and the host has taken the phase over.
bool Decoder::try_run(Phase phase, runtime::Executable& executable, const runtime::Feed& feed) {
  try {
    if (executable.run(feed)) return true;
    fall_to_host(phase, "the model's activations are too large for the engine's fp16");
  } catch (const DeviceError& error) {
    if (!may_fall(phase)) throw;
    fall_to_host(phase, error.what());
  }
  return false;
}

void Decoder::prepare(int64_t tokens, int sequence) {
  executable_for(&Sides::decode, 1);
  if (sides().prefill == Side::kGpu) return;
  for (int64_t left = std::min(tokens, capacity() - position(sequence)) - 1; left > 0;) {
    left -= executable_for(&Sides::prefill, left, sequence).schedule().decisions.micro_batch.seq;
  }
}

int64_t Decoder::prefill(std::span<const int32_t> tokens, int sequence) {
  PROPANE_CHECK(!tokens.empty() && position(sequence) + std::ssize(tokens) <= capacity(),
                "{} tokens after {}, in a cache of {}", tokens.size(), position(sequence),
                capacity());
  if (sides().prefill == Side::kGpu) {
    const int64_t count = std::min<int64_t>(gpu::Prefill::kMostTokens, std::ssize(tokens));
    if (!options_.gpu->run(tokens.first(count), *cache_, places_[sequence])) {
      clear_free_slots();
      throw gpu_failure(kGpuOverflow);
    }
    places_[sequence].position += count;
    return count;
  }
  for (;;) {
    runtime::Executable& executable = executable_for(&Sides::prefill, std::ssize(tokens), sequence);
    const int64_t count =
        std::min<int64_t>(executable.schedule().decisions.micro_batch.seq, std::ssize(tokens));
    const Binding binding = bind_prefill(sequence);
    // Padding repeats a real token, so that it is no harder on the engine's range.
    const runtime::Feed feed{.tokens = tokens.first(count),
                             .seq = count,
                             .padding = tokens[count - 1],
                             .places = binding.places};
    if (!try_run(&Sides::prefill, executable, feed)) continue;
    if (&binding.cache != cache_.get())
      cache_->copy(binding.cache, binding.places[0], count, sequence);
    places_[sequence].position += count;
    return count;
  }
}

void Decoder::decode(std::span<const Token> tokens) {
  for (decoded_ = nullptr; decoded_ == nullptr;) {
    runtime::Executable& executable = executable_for(&Sides::decode, 1);
    // The host computes only the rows that it is given, and the engine one for every sequence.
    const bool is_full = executable.uses_engine();
    row_ids_.assign(is_full ? places_.size() : tokens.size(), tokens.front().id);
    row_places_.assign(row_ids_.size(), {Place::kPadding});
    for (size_t i = 0; i < tokens.size(); ++i) {
      const size_t row = is_full ? tokens[i].sequence : i;
      row_ids_[row] = tokens[i].id;
      row_places_[row] = places_[tokens[i].sequence];
    }
    if (try_run(&Sides::decode, executable, {.tokens = row_ids_, .places = row_places_}))
      decoded_ = &executable;
  }
  for (const Token& token : tokens) ++places_[token.sequence].position;
}

std::span<const float> Decoder::feed(std::span<const int32_t> tokens, int sequence) {
  while (tokens.size() > 1)
    tokens = tokens.subspan(prefill(tokens.first(tokens.size() - 1), sequence));
  decode(std::array{Token{sequence, tokens.front()}});
  return logits(sequence);
}

std::span<const float> Decoder::logits(int sequence) const {
  return decoded_->logits(std::ranges::find(row_places_, sequence, &Place::sequence) -
                          row_places_.begin());
}

void Decoder::branch(int sequence, int from, int64_t count) {
  PROPANE_CHECK(count >= 0 && count <= position(from), "{} of {} tokens", count, position(from));
  if (from != sequence) cache_->copy(*cache_, {from, 0}, count, sequence);
  places_[sequence].position = count;
}

}  // namespace propane::generate
