#include "runtime/cached_passes.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "compiler/pipeline.h"
#include "runtime/pressure.h"

namespace propane::runtime {

using compiler::Mirror;
using compiler::Schedule;

namespace {

// The host's passes cost next to nothing to keep, so a prompt's tail gets one that nearly fits.
constexpr int64_t kHostStep = 16;
constexpr int64_t kLongestOnHost = 256;

std::vector<Mirror> frozen_on_host(const Schedule& schedule) {
  std::vector<Mirror> mirrors = schedule.mirrors;
  std::erase_if(mirrors, [](const Mirror& m) { return m.to.space != compiler::Space::kFrozen; });
  return mirrors;
}

bool starts_with(const std::vector<Mirror>& whole, const std::vector<Mirror>& start) {
  const auto same = [](const Mirror& a, const Mirror& b) {
    return a.offset == b.offset && a.to == b.to;
  };
  return std::ranges::mismatch(start, whole, same).in1 == start.end();
}

}  // namespace

compiler::Options options_for_pass(compiler::Options options, int64_t length) {
  options.goal = length == kDecodeLength ? compiler::Goal::kLogits : compiler::Goal::kCache;
  options.rows = 1;
  options.seq = length;
  return options;
}

CachedPass::CachedPass(Sequence& sequence, Schedule schedule, engine::Engine* engine,
                       std::span<std::byte> frozen, int64_t filled_bytes)
    : sequence_(sequence),
      schedule_(std::move(schedule)),
      workspace_(schedule_, sequence.weights.all(), engine, {frozen, &sequence.cache}),
      executor_(schedule_, workspace_, engine, &sequence.cache, nullptr,
                {&sequence.model.frozen(), sequence.read_frozen}),
      updater_(sequence.model.parameters(), schedule_, workspace_) {
  updater_.load_frozen(sequence.model.frozen(), sequence.read_frozen, filled_bytes);
  refresh();
}

bool CachedPass::run(std::span<const int32_t> tokens, int64_t position) {
  PROPANE_CHECK(std::ssize(tokens) <= length(), "{} tokens in a pass of {}", tokens.size(),
                length());
  const std::span<int32_t> ids = workspace_.token_ids();
  // Padding repeats a real token, so that it is no harder on the engine's range.
  std::fill(std::ranges::copy(tokens, ids.begin()).out, ids.end(), tokens.back());
  executor_.run(schedule_.steps.size(), {.position = position, .tokens = std::ssize(tokens)});
  return schedule_.programs.empty() || stayed_in_range();
}

bool CachedPass::stayed_in_range() const {
  return read_pressure(workspace_, false) < 1 &&
         std::ranges::all_of(logits(), [](float x) { return std::isfinite(x); });
}

std::span<const float> CachedPass::logits() const {
  const kernels::Matrix result = workspace_.resolve(schedule_.result);
  return {static_cast<const float*>(result.data), static_cast<size_t>(result.cols)};
}

CachedPasses::CachedPasses(Sequence& sequence, compiler::Options options, engine::Engine* engine,
                           const Workspace* lender)
    : sequence_(sequence), options_(std::move(options)), engine_(engine) {
  const Schedule whole = compile(kDecodeLength);
  layout_ = frozen_on_host(whole);
  if (lender != nullptr && starts_with(frozen_on_host(lender->schedule()), layout_)) {
    frozen_ = lender->frozen();
    filled_bytes_ = whole.frozen_bytes;
    return;
  }
  own_frozen_ = Buffer(whole.frozen_bytes);
  frozen_ = own_frozen_.as<std::byte>();
}

int64_t CachedPasses::prefill_length(int64_t tokens) const {
  return engine_ != nullptr ? engine_prefill_length(tokens)
                            : std::min(round_up(tokens, kHostStep), kLongestOnHost);
}

CachedPass* CachedPasses::find(int64_t length) const {
  const auto found = passes_.find(length);
  return found == passes_.end() ? nullptr : found->second.get();
}

Schedule CachedPasses::compile(int64_t length) const {
  return compiler::compile(sequence_.model, options_for_pass(options_, length));
}

CachedPass& CachedPasses::load(Schedule schedule) {
  PROPANE_CHECK(starts_with(layout_, frozen_on_host(schedule)),
                "a pass of {} lays the frozen weights out its own way", schedule.pass.seq);
  auto pass =
      std::make_unique<CachedPass>(sequence_, std::move(schedule), engine_, frozen_, filled_bytes_);
  filled_bytes_ = std::max(filled_bytes_, pass->schedule().frozen_bytes);
  const int64_t length = pass->length();
  return *(passes_[length] = std::move(pass));
}

CachedPass& CachedPasses::get(int64_t length) {
  CachedPass* pass = find(length);
  return pass != nullptr ? *pass : load(compile(length));
}

void CachedPasses::refresh() {
  for (const auto& [length, pass] : passes_) pass->refresh();
}

}  // namespace propane::runtime
