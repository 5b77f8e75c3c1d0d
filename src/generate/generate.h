// Continues a run of tokens, with a cache of keys and values.
#pragma once

#include <functional>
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
  int64_t context = 0;  // The most tokens that the model sees; 0 for all.

  // Says how many tokens a decoder must hold to continue such a prompt.
  [[nodiscard]] int64_t capacity_for(int64_t prompt_tokens) const;
};

struct Continuation {
  std::vector<int32_t> ids;
  int64_t reused_tokens = 0;  // So many of the prompt's tokens were in the cache already.
  // Neither counts compiling, or the time in `on_token`.
  double prompt_seconds = 0;  // It ends at the first id.
  double seconds = 0;         // It includes the prompt.
};

// Gets each id, and returns whether to go on.
using OnToken = std::function<bool(int32_t)>;

// Continues one prompt after another, and reads only what each does not share with the last.
class Generator {
 public:
  // Nothing else may feed the decoder while this lives, but it may be reset.
  Generator(Decoder& decoder, const Settings& settings);

  // `prompt` must not be empty. When the decoder is full, starts again from the last half of it.
  Continuation run(std::span<const int32_t> prompt, int64_t max_tokens, const OnToken& on_token);

 private:
  Decoder& decoder_;
  Sampler sampler_;
  double repetition_penalty_;
  std::vector<float> penalized_;
  std::vector<int32_t> cached_;
};

}  // namespace propane::generate
