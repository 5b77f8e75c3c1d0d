#include "api/generate.h"

#include <algorithm>

#include "api/model_source.h"
#include "api/tokenizer_source.h"
#include "base/error.h"
#include "text/utf8.h"

namespace propane::api {
namespace {

void check_generation_device(const DeviceOptions& device, const Notify& notify) {
  if (device.kind == DeviceKind::kAne || device.kind == DeviceKind::kEmu) {
    throw Error("--device: generation runs only on the CPU so far; use --device cpu");
  }
  target::find_chip(device.chip);
  if (device.precision == DType::kBF16) notify("generation runs in fp32, whatever --precision is");
}

}  // namespace

GenerateResult generate_text(const GenerateOptions& options, const Notify& notify,
                             const std::function<void(const std::string&)>& on_text) {
  check_generation_device(options.device, notify);
  const ModelSource source = ModelSource::find(options.model, notify);
  TokenizerSource tokenizers(options.tokenizer, &source, notify);
  const text::Tokenizer& tokenizer = tokenizers.get();
  const model::SpecialTokens& special = source.config.special_tokens;
  const std::vector<int32_t> prompt = tokenizers.encode_prompt(options.prompt, special);
  const std::vector<int64_t> end_ids = tokenizers.end_ids(special);
  text::check_vocabulary({"--prompt", text::Tokens(prompt)}, source.config.vocab_size);
  const generate::Settings& settings = options.settings;
  source.check_generation(std::ssize(prompt), settings.max_tokens, settings.context, notify);

  const graph::Model model = source.build();
  const runtime::TensorSet weights = source.load(model, settings.seed, notify);
  GenerateResult result;
  text::Utf8Stream stream;
  const auto emit = [&](const std::string& piece) {
    result.text += piece;
    if (on_text) on_text(piece);
  };
  bool starts_text = options.prompt.empty();
  generate::Continuation made =
      generate::continue_tokens(model, weights, prompt, settings, [&](int32_t id) {
        if (std::ranges::find(end_ids, id) != end_ids.end()) return false;
        emit(stream.push(starts_text ? tokenizer.decode_first(id) : tokenizer.decode(id)));
        starts_text = false;
        return true;
      });
  emit(stream.finish());
  if (!made.ids.empty()) result.tokens_per_s = static_cast<double>(made.ids.size()) / made.seconds;
  result.ids = std::move(made.ids);
  return result;
}

}  // namespace propane::api
