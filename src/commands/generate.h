// Continues a text, for `propane generate`, `chat` and the library. Throws Error or DeviceError.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "commands/loaded_model.h"
#include "commands/shared_flags.h"
#include "generate/generation_config.h"
#include "text/tokenizer.h"

namespace propane::commands {

inline constexpr int64_t kDefaultNewTokens = 256;

struct GenerationOptions : LoadOptions {
  std::string model;
  std::string tokenizer;
  generate::Request request;
  bool generation_config = true;  // If true, the model's own settings are the defaults.
  int64_t context = 0;            // The model sees at most this many tokens; 0 means its own limit.
};

struct GenerateOptions : GenerationOptions {
  std::string prompt;  // An empty prompt stands for the BOS, or else a line end.
};

struct GenerationHooks {
  // Gets the new text as it is made, in whole characters.
  std::function<void(const std::string&)> on_text = [](const std::string&) {};
  std::function<bool()> should_stop = [] { return false; };
};

enum class Finish { kLength, kEndToken, kStopText, kInterrupted };

std::string_view name_of(Finish finish);

struct GenerateResult : generate::Continuation {
  std::vector<int32_t> prompt_ids;
  std::string text;  // The text leaves out what ended it, but `ids` does not.
  Finish finish = Finish::kLength;
  DeviceNames devices;
};

// Adds the flags that `generate` and `chat` share.
void add_generation(Command& command, GenerationOptions& options, int64_t default_max_tokens);
void add_generate_flags(Command& command, GenerateOptions& options);

JsonValue json_of(const GenerateResult& result);
// Prints `json` on a line, with the devices added.
void print_json(JsonValue json, const DeviceNames& devices);

GenerateResult generate_text(const GenerateOptions& options, const Notify& notify = ignore_notice,
                             const GenerationHooks& hooks = {});

// Lays the options over the model's generation_config.json, or its config.json if it has none.
generate::Decoding choose_decoding(const GenerationOptions& options, const ModelSource& source,
                                   int64_t default_max_tokens);

// They say how ids become text, and where the text ends.
struct TextRules {
  const text::Tokenizer& tokenizer;
  std::vector<int64_t> end_ids;
  std::vector<std::string> stop_texts;

  // With `starts_text`, the first token loses the space that a tokenizer puts before a text.
  GenerateResult continue_text(generate::Generator& generator, std::vector<int32_t> prompt,
                               int64_t max_tokens, bool starts_text,
                               const GenerationHooks& hooks) const;
};

// Turns prompts into text, on one model and its cache.
class TextGenerator {
 public:
  // `tokenizer` must outlive it.
  TextGenerator(const ModelSource& source, const LoadOptions& options,
                const generate::Decoding& decoding, int64_t capacity,
                const text::Tokenizer& tokenizer, std::vector<int64_t> end_ids,
                const Notify& notify);

  GenerateResult generate(std::vector<int32_t> prompt, int64_t max_tokens, bool starts_text,
                          const GenerationHooks& hooks) {
    GenerateResult result =
        rules_.continue_text(generator_, std::move(prompt), max_tokens, starts_text, hooks);
    result.devices = devices();
    return result;
  }
  [[nodiscard]] DeviceNames devices() const { return model_.devices(); }
  [[nodiscard]] int64_t capacity() const { return model_.decoder().capacity(); }

 private:
  TextRules rules_;
  LoadedModel model_;
  generate::Generator generator_;
};

}  // namespace propane::commands
