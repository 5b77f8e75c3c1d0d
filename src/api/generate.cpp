#include "api/generate.h"

#include <algorithm>
#include <array>

#include "api/endings.h"
#include "api/quantize.h"
#include "api/tokenizer_source.h"
#include "text/stop_texts.h"
#include "text/utf8.h"

namespace propane::api {

std::string_view name_of(Finish finish) {
  constexpr std::array<std::string_view, 4> kFinishes = {"length", "end", "stop", "interrupted"};
  return kFinishes[static_cast<size_t>(finish)];
}

Writer::Writer(const ModelSource& source, const WritingOptions& options, int64_t capacity,
               const text::Tokenizer& tokenizer, std::vector<int64_t> end_ids, const Notify& notify)
    : tokenizer_(tokenizer),
      end_ids_(std::move(end_ids)),
      stops_(options.stops),
      model_(source, options, capacity, options.settings.seed, notify,
             read_calibration(
                 options.device.calibration, [&]() -> auto& { return tokenizer; }, source)),
      generator_(model_.decoder(), options.settings) {}

GenerateResult Writer::write(std::vector<int32_t> prompt, int64_t max_tokens, bool starts_text,
                             const WritingHooks& hooks) {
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
                             const WritingHooks& hooks) {
  ModelSource source = ModelSource::find(options.model, notify);
  const TokenizerSource tokenizer(options.tokenizer, &source, notify);
  tokenizer.resize_preset(source);
  const model::SpecialTokens special =
      special_tokens(source, tokenizer, taught_to_adapter(options.adapter, source, tokenizer));
  std::vector<int32_t> prompt = tokenizer.encode_prompt(options.prompt, special);
  text::check_vocabulary({"--prompt", text::Tokens(prompt)}, source.config.vocab_size);
  const generate::Settings& settings = options.settings;
  source.check_generation(std::ssize(prompt), settings.max_tokens, settings.context, notify);

  Writer writer(source, options, settings.capacity_for(std::ssize(prompt)), tokenizer.get(),
                special.eos, notify);
  return writer.write(std::move(prompt), settings.max_tokens, options.prompt.empty(), hooks);
}

}  // namespace propane::api
