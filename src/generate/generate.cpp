#include "generate/generate.h"

#include <algorithm>
#include <chrono>

#include "generate/sampler.h"
#include "runtime/decoder.h"

namespace propane::generate {

Continuation continue_tokens(const graph::Model& model, const runtime::TensorSet& weights,
                             std::span<const int32_t> prompt, const Settings& settings,
                             const std::function<bool(int32_t)>& on_token) {
  int64_t capacity = std::ssize(prompt) + settings.max_tokens;
  if (settings.context > 0) capacity = std::min(capacity, settings.context);
  runtime::Decoder decoder(model, weights, capacity);
  Sampler sampler(settings.temperature, settings.seed);

  const auto start = std::chrono::steady_clock::now();
  std::vector<int32_t> ids(prompt.begin(), prompt.end());
  int64_t unread = std::min(std::ssize(prompt), static_cast<ptrdiff_t>(capacity));
  for (int64_t made = 0; made < settings.max_tokens; ++made) {
    if (decoder.position() == capacity) {
      decoder.reset();
      unread = ceil_div(capacity, 2);
    }
    ids.push_back(sampler.pick(decoder.feed(std::span(ids).last(unread))));
    unread = 1;
    if (!on_token(ids.back())) break;
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {{ids.begin() + std::ssize(prompt), ids.end()}, elapsed.count()};
}

}  // namespace propane::generate
