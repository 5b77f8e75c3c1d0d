#include "generate/generate.h"

#include <algorithm>
#include <chrono>

namespace propane::generate {

int64_t Settings::capacity_for(int64_t prompt_tokens) const {
  const int64_t all = prompt_tokens + max_tokens;
  return context > 0 ? std::min(all, context) : all;
}

Generator::Generator(Decoder& decoder, const Settings& settings)
    : decoder_(decoder),
      sampler_(settings.temperature, settings.seed, settings.top_k, settings.top_p, settings.min_p),
      repetition_penalty_(settings.repetition_penalty) {}

Continuation Generator::run(std::span<const int32_t> prompt, int64_t max_tokens,
                            const OnToken& on_token) {
  using Clock = std::chrono::steady_clock;
  Continuation made;
  if (max_tokens == 0) return made;
  const int64_t capacity = decoder_.capacity();
  prompt = prompt.last(std::min<int64_t>(std::ssize(prompt), capacity));
  // The last token is read again even if it is there, for its logits.
  const auto shared = std::ranges::mismatch(cached_, prompt.first(prompt.size() - 1));
  made.reused_tokens = std::min<int64_t>(shared.in1 - cached_.begin(), decoder_.position());
  decoder_.rewind(made.reused_tokens);
  cached_.assign(prompt.begin(), prompt.end());
  decoder_.prepare(std::ssize(prompt) - made.reused_tokens);

  do {
    const Clock::time_point start = Clock::now();
    if (std::ssize(cached_) > capacity) {
      cached_.erase(cached_.begin(), cached_.end() - ceil_div(capacity, 2));
      decoder_.reset();
    }
    std::span<const float> logits = decoder_.feed(std::span(cached_).subspan(decoder_.position()));
    if (repetition_penalty_ != 1) {
      penalize_repeats(logits, cached_, repetition_penalty_, penalized_);
      logits = penalized_;
    }
    const int32_t id = sampler_.pick(logits);
    made.seconds += std::chrono::duration<double>(Clock::now() - start).count();
    if (made.ids.empty()) made.prompt_seconds = made.seconds;
    made.ids.push_back(id);
    cached_.push_back(id);
  } while (on_token(made.ids.back()) && std::ssize(made.ids) < max_tokens);
  return made;
}

}  // namespace propane::generate
