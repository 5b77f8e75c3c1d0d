#include "commands/generate.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text_input.h"
#include "commands/endings.h"
#include "commands/quantize.h"
#include "commands/tokenizer_source.h"
#include "text/stop_texts.h"
#include "text/utf8.h"

namespace propane::commands {

std::string_view name_of(Finish finish) {
  constexpr std::array<std::string_view, 4> kFinishes = {"length", "end", "stop", "interrupted"};
  return kFinishes[static_cast<size_t>(finish)];
}

generate::Decoding choose_decoding(const GenerationOptions& options, const ModelSource& source,
                                   int64_t default_max_tokens) {
  std::string text = "{}", name = source.name;
  if (options.generation_config && source.folder) {
    const bool has_own = exists(*source.folder / formats::kGenerationFile);
    name = *source.folder / (has_own ? formats::kGenerationFile : formats::kConfigFile);
    text = read_text(name);
  }
  return generate::choose_decoding(options.request, Json::parse(text, name, "correct the file"),
                                   default_max_tokens);
}

TextGenerator::TextGenerator(const ModelSource& source, const LoadOptions& options,
                             const generate::Decoding& decoding, int64_t capacity,
                             const text::Tokenizer& tokenizer, std::vector<int64_t> end_ids,
                             const Notify& notify)
    : tokenizer_(tokenizer),
      end_ids_(std::move(end_ids)),
      stops_(decoding.stops),
      model_(source, options, capacity, decoding.settings.seed, notify,
             read_calibration(
                 options.device.calibration, [&]() -> auto& { return tokenizer; }, source)),
      generator_(model_.decoder(), decoding.settings) {}

GenerateResult TextGenerator::generate(std::vector<int32_t> prompt, int64_t max_tokens,
                                       bool starts_text, const GenerationHooks& hooks) {
  std::string whole;
  const auto emit = [&](const std::string& piece) {
    whole += piece;
    hooks.on_text(piece);
  };
  text::Utf8Stream characters;
  text::StopTexts stops(stops_);
  Finish finish = Finish::kLength;
  generate::Continuation made = generator_.run(prompt, max_tokens, [&](int32_t id) {
    if (std::ranges::count(end_ids_, id) > 0) {
      finish = Finish::kEndToken;
      return false;
    }
    const bool first = std::exchange(starts_text, false);
    emit(stops.push(characters.push(first ? tokenizer_.decode_first(id) : tokenizer_.decode(id))));
    if (hooks.should_stop()) finish = Finish::kInterrupted;
    return finish == Finish::kLength && !stops.stopped();
  });
  emit(stops.push(characters.finish()));
  emit(stops.finish());
  if (stops.stopped()) finish = Finish::kStopText;
  return {std::move(made), std::move(prompt), std::move(whole), finish, devices()};
}

GenerateResult generate_text(const GenerateOptions& options, const Notify& notify,
                             const GenerationHooks& hooks) {
  ModelSource source = ModelSource::find_with_adapter(options.model, options.adapter, notify);
  const TokenizerSource tokenizer(options.tokenizer, &source, notify);
  tokenizer.resize_preset(source);
  const model::SpecialTokens special =
      special_tokens(source, tokenizer, taught_to_adapter(options.adapter, source, tokenizer));
  std::vector<int32_t> prompt = tokenizer.encode_prompt(options.prompt, special);
  data::check_vocabulary({"--prompt", data::Tokens(prompt)}, source.config.vocab_size);
  const int64_t length = std::ssize(prompt), limit = source.config.max_positions;
  const generate::Decoding decoding = choose_decoding(options, source, kDefaultNewTokens);
  const int64_t wanted = decoding.max_tokens_after(length);

  // Only --context lets a text go on past what the model sees, by forgetting its start.
  const bool slides = options.context > 0;
  if (slides ? length > options.context : length >= limit) {
    throw Error("--prompt: has {} tokens, and {} is {}; shorten it{}", length,
                slides ? "--context" : "the model's context", slides ? options.context : limit,
                slides && options.context < limit ? ", or raise --context" : "");
  }
  int64_t capacity = std::min(length + wanted, slides ? options.context : limit);
  if (capacity > limit) {
    capacity = std::min(capacity, source.sequence_length(options.context, notify, "--context"));
  }
  const int64_t max_tokens = slides ? wanted : capacity - length;

  TextGenerator text_generator(source, options, decoding, capacity, tokenizer.get(), special.eos,
                               notify);
  GenerateResult result =
      text_generator.generate(std::move(prompt), max_tokens, options.prompt.empty(), hooks);
  if (result.finish == Finish::kLength && max_tokens < wanted) {
    notify(
        fmt::format("the text fills the {0} positions of {1}; to go on by forgetting its start, "
                    "add --context {0}",
                    limit, source.name));
  }
  return result;
}

}  // namespace propane::commands
