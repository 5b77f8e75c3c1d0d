#include "commands/live_sampler.h"

#include "base/error.h"
#include "commands/endings.h"
#include "commands/wording.h"

namespace propane::commands {
LiveSampler::LiveSampler(const TrainOptions& options, const ModelSource& source, int64_t seq,
                         const TokenizerSource& tokenizer, const train::Hooks& hooks,
                         std::span<const int32_t> taught)
    : rules_{tokenizer.get()},
      hooks_(hooks),
      prompt_(options.sample.prompt),
      settings_{.max_tokens = options.sample.tokens,
                .temperature = options.sample.temperature,
                .seed = options.settings.seed,
                .context = seq} {
  const model::SpecialTokens special = special_tokens(source, tokenizer, taught);
  rules_.end_ids = special.eos;
  prompt_ids_ = tokenizer.encode_prompt(prompt_, special);
  data::check_vocabulary({"--sample-prompt", data::Tokens(prompt_ids_)}, source.config.vocab_size);
  if (std::ssize(prompt_ids_) > seq) {
    throw Error("--sample-prompt: has {} tokens, more than the --seq-len of {}; shorten it",
                prompt_ids_.size(), seq);
  }
}

std::optional<train::Sample> LiveSampler::sample(const runtime::Session& session) const {
  if (hooks_.should_stop()) return std::nullopt;
  try {
    generate::Decoder decoder(session.weights(),
                              {.capacity = settings_.capacity_for(std::ssize(prompt_ids_)),
                               .request = session.schedule().decisions.request});
    train::Sample sample{prompt_};
    const TextJob job{
        .prompt = {.ids = prompt_ids_, .starts_text = prompt_.empty()},
        .hooks = {[&](const std::string& piece) { sample.text += piece; }, hooks_.should_stop}};
    generate::Generator(decoder).run({rules_.lower(job, settings_)});
    if (!hooks_.should_stop()) return sample;
  } catch (const Error& error) {
    hooks_.notify(fmt::format("left out a sample: {}", message_of(error)));
  }
  return std::nullopt;
}

}  // namespace propane::commands
