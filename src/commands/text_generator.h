// Turns prompts into texts, many at once, on a model that is loaded once. Every command that writes
// text, and the library, stands on this. Throws Error or DeviceError.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "commands/found_model.h"
#include "commands/loaded_model.h"
#include "data/example.h"
#include "generate/generation_config.h"

namespace propane::commands {

inline constexpr int64_t kDefaultNewTokens = generate::Settings().max_tokens;

struct Prompt {
  std::vector<int32_t> ids;
  bool is_chat = false;
  // The first new token loses the space that a tokenizer puts before a text.
  bool starts_text = false;
  std::string name = "the prompt";  // Errors call it this.
  std::string closing_mark;         // A chat's reply ends at this text, unless it is empty.
};

struct GenerationOptions : LoadOptions {
  std::string model;
  std::filesystem::path adapter;  // It may be empty.
  std::string tokenizer;
  generate::Request request;
  bool generation_config = true;  // If true, the model's own settings are the defaults.
  int64_t context = 0;            // The model sees at most this many tokens; 0 means its own limit.
  std::optional<std::string> system;  // A chat that has no system message gets this one.
  std::string chat_template;  // It names a file, or "none". If empty, the tokenizer's is used.
  int64_t batch_size = 1;     // So many jobs run at once.

  // Only `context` lets a text go on past what the model sees. A chat would lose its template.
  [[nodiscard]] bool slides(const Prompt& prompt) const { return context > 0 && !prompt.is_chat; }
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

struct TextJob {
  Prompt prompt;
  generate::Request request;
  int64_t default_max_tokens = kDefaultNewTokens;  // It holds if the model has no limit either.
  GenerationHooks hooks;
  std::function<void(GenerateResult)> on_done = [](const GenerateResult&) {};
  bool slides = false;  // The text goes on past the context, by forgetting its start.
  generate::OnError on_error = std::rethrow_exception;  // See generate::Job.
  bool goes_on = false;                                 // See generate::Job.
};

// They say how ids become text, and where the text ends.
struct TextRules {
  const text::Tokenizer& tokenizer;
  std::vector<int64_t> end_ids;
  std::vector<std::string> stop_texts;

  // Gives the work on ids that does `job`. `settings` take the place of its request.
  [[nodiscard]] generate::Job lower(TextJob job, const generate::Settings& settings) const;
};

class TextGenerator {
 public:
  // Finds the model and its tokenizer, and reads no weights yet.
  TextGenerator(GenerationOptions options, Notify notify);

  // These may run on any thread, even during step(). `name` is the prompt's.
  [[nodiscard]] Prompt encode(const std::string& text, std::string name = "the prompt") const;
  [[nodiscard]] Prompt encode(text::Chat chat, std::string name = "the chat") const;
  // Takes a row as training writes it, up to its last reply.
  [[nodiscard]] Prompt encode(const data::Row& row, std::string name = "the row") const;
  // Throws what start() would for the job's own sake. Otherwise returns its settings.
  generate::Decoding check(const TextJob& job) const;  // NOLINT(modernize-use-nodiscard)

  // Loads the weights, unless that is done. start() and run() do so themselves.
  void load();
  [[nodiscard]] bool has_room() const { return !generator_ || generator_->has_room(); }
  [[nodiscard]] bool is_idle() const { return !generator_ || generator_->is_idle(); }
  // These two are as in generate::Generator.
  void start(TextJob job);
  void step();
  // Takes every job to its end. If this loads the model, the cache is no larger than they need.
  std::vector<GenerateResult> run(std::vector<TextJob> jobs);

  // A prompt and its text together have at most so many tokens.
  [[nodiscard]] int64_t context() const;
  [[nodiscard]] DeviceNames devices() const { return model_.value().devices(); }
  [[nodiscard]] double seconds() const { return generator_.value().seconds(); }
  [[nodiscard]] const ModelSource& source() const { return source_; }
  [[nodiscard]] const TokenizerSource& tokenizer() const { return tokenizer_; }
  [[nodiscard]] const GenerationOptions& options() const { return options_; }
  [[nodiscard]] const std::vector<int64_t>& end_ids() const { return special_.eos; }
  [[nodiscard]] text::ChatSettings chat_settings() const;
  // Lends the model, which must be loaded, to be scored or exported.
  [[nodiscard]] ModelParts parts() {
    return {source_, tokenizer_, [this]() -> auto& { return model_.value().weights(); }};
  }

 private:
  // Only a chat needs it, so a template that propane cannot run stops nothing else.
  struct ChatFormat {
    text::ChatTemplate chat_template;
    std::string closing_mark;
  };

  [[nodiscard]] const ChatFormat& chat_format() const;
  void load(int64_t capacity, int64_t sequences);
  [[nodiscard]] generate::Job lower(TextJob job) const;

  GenerationOptions options_;
  Notify notify_;
  ModelSource source_;
  TokenizerSource tokenizer_;
  model::SpecialTokens special_;
  Json generation_config_;
  mutable std::recursive_mutex encoding_;
  mutable std::optional<ChatFormat> chat_format_;
  mutable std::optional<data::ExampleMaker> rows_;
  std::optional<LoadedModel> model_;
  std::optional<generate::Generator> generator_;
};

}  // namespace propane::commands
