#include "commands/live_sampler.h"

#include <algorithm>

#include "base/error.h"
#include "commands/endings.h"
#include "commands/wording.h"
#include "text/chat.h"

namespace propane::commands {
namespace {

// Returns nothing unless the sample is to be a reply. A prompt that has the end of a turn in it has
// been through the template already.
std::optional<text::Chat> chat_for(const std::string& prompt, const text::Tokenizer& tokenizer,
                                   const TrainingData& data) {
  if (!data.request) return std::nullopt;
  if (prompt.empty()) return data.request->messages.empty() ? std::nullopt : data.request;
  const std::vector<int32_t> ids = tokenizer.encode(prompt);
  if (std::ranges::find_first_of(ids, data.taught) != ids.end()) return std::nullopt;
  return text::Chat{{text::make_message("user", prompt)}};
}

}  // namespace

LiveSampler::LiveSampler(const TrainOptions& options, const TrainInputs& inputs,
                         const TrainingData& data, const train::Hooks& hooks)
    : rules_{inputs.tokenizer.get()},
      hooks_(hooks),
      prompt_(options.sample.prompt),
      settings_{.max_tokens = options.sample.tokens,
                .temperature = options.sample.temperature,
                .seed = options.settings.seed,
                .context = data.train.seq()} {
  const ModelSource& source = inputs.source;
  const TokenizerSource& tokenizer = inputs.tokenizer;
  const model::SpecialTokens special = special_tokens(source, tokenizer, inputs.ends);
  rules_.end_ids = special.eos;
  const std::optional<text::Chat> chat = chat_for(prompt_, tokenizer.get(), data);
  if (chat) {
    prompt_ = text::ChatTemplate(inputs.reader.chat_settings()).prompt(*chat);
    prompt_ids_ = tokenizer.get().encode(prompt_);
    // The log and the report may be shared, and the data not.
    if (options.sample.prompt.empty()) prompt_ = "(the first row's request) ";
    // The rows may be shorter than this chat, which must keep its beginning.
    settings_.context = std::max(settings_.context, source.config.max_positions);
  } else {
    prompt_ids_ = tokenizer.encode_prompt(prompt_, special);
  }
  data::check_vocabulary({"--sample-prompt", data::Tokens(prompt_ids_)}, source.config.vocab_size);
  if (std::ssize(prompt_ids_) > settings_.context) {
    throw Error("--sample-prompt: has {} tokens, more than the {} of {}; shorten it",
                prompt_ids_.size(), chat ? "model's limit" : "--seq-len", settings_.context);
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
