#include "commands/live_sampler.h"

#include <algorithm>

#include "base/error.h"
#include "commands/endings.h"
#include "commands/wording.h"
#include "text/utf8.h"

namespace propane::commands {
LiveSampler::LiveSampler(const TrainOptions& options, const ModelSource& source, int64_t seq,
                         const TokenizerSource& tokenizer, const train::Hooks& hooks,
                         std::span<const int32_t> taught)
    : tokenizer_(tokenizer.get()),
      hooks_(hooks),
      prompt_(options.sample.prompt),
      settings_{.max_tokens = options.sample.tokens,
                .temperature = options.sample.temperature,
                .seed = options.settings.seed,
                .context = seq} {
  const model::SpecialTokens special = special_tokens(source, tokenizer, taught);
  end_ids_ = special.eos;
  prompt_ids_ = tokenizer.encode_prompt(prompt_, special);
  data::check_vocabulary({"--sample-prompt", data::Tokens(prompt_ids_)}, source.config.vocab_size);
  if (std::ssize(prompt_ids_) > seq) {
    throw Error("--sample-prompt: has {} tokens, more than the --seq-len of {}; shorten it",
                prompt_ids_.size(), seq);
  }
}

std::optional<train::Sample> LiveSampler::sample(const runtime::Session& session) const {
  if (hooks_.should_stop()) return std::nullopt;
  train::Sample sample{.prompt = prompt_};
  text::Utf8Stream stream;
  bool starts_text = prompt_.empty();
  try {
    generate::Decoder decoder(session.weights(),
                              {.capacity = settings_.capacity_for(std::ssize(prompt_ids_)),
                               .request = session.schedule().decisions.request});
    generate::Generator(decoder, settings_).run(prompt_ids_, settings_.max_tokens, [&](int32_t id) {
      if (std::ranges::find(end_ids_, id) != end_ids_.end()) return false;
      sample.text += stream.push(starts_text ? tokenizer_.decode_first(id) : tokenizer_.decode(id));
      starts_text = false;
      return !hooks_.should_stop();
    });
  } catch (const Error& error) {
    hooks_.notify(fmt::format("left out a sample: {}", message_of(error)));
    return std::nullopt;
  }
  if (hooks_.should_stop()) return std::nullopt;
  sample.text += stream.finish();
  return sample;
}

}  // namespace propane::commands
