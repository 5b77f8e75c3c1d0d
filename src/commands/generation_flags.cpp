#include "commands/generation_flags.h"

#include "base/error.h"

namespace propane::commands {

void add_generation(Command& command, GenerationOptions& options, int64_t default_max_tokens) {
  generate::Request& request = options.request;
  const auto models_or = [](auto value) { return fmt::format("the model's, or else {}", value); };
  const generate::Settings usual;
  command.integer("--max-tokens", request.max_tokens, {0, kMaxSequence}, "The most tokens to add")
      .by_default(models_or(default_max_tokens));
  command
      .number("--temperature,--temp", request.temperature, {0, generate::kMostTemperature},
              "0 is greedy")
      .by_default(models_or(usual.temperature));
  command
      .integer("--top-k", request.top_k, {.low = 0},
               "Draw only from so many of the likeliest tokens; 0 for all")
      .by_default(models_or(usual.top_k));
  command
      .number("--top-p", request.top_p, {0, 1},
              "Draw only from the likeliest tokens that reach this probability")
      .by_default(models_or(usual.top_p));
  command
      .number("--min-p", request.min_p, {0, 1},
              "Draw only from tokens with at least this share of the likeliest's probability")
      .by_default(models_or(usual.min_p));
  command
      .number("--repetition-penalty", request.repetition_penalty,
              {generate::kLeastPenalty, generate::kMostPenalty},
              "Above 1, makes the tokens so far less likely")
      .by_default(models_or(usual.repetition_penalty));
  command.toggle("--no-generation-config", options.generation_config,
                 "Ignore the model's own settings for sampling and length", false);
  command
      .custom("--stop", "TEXT...", "End before this text; may be given more than once",
              [&request](const std::string& text) {
                if (text.empty()) throw Error("is empty; give the text to stop at");
                request.stops.push_back(checked_text(text));
              })
      .repeats = true;
  add_seed(command, request.seed);
  add_adapter(command, options.adapter);
  add_tokenizer(command, options.tokenizer);
  add_device(command, options.device);
  add_phase_devices(command, options.prefill_device, options.decode_device);
}

void add_chat_flags(Command& command, GenerationOptions& options) {
  command.custom("--system", "TEXT", "The system message of a chat (default: the model's, if any)",
                 [&options](const std::string& text) { options.system = checked_text(text); });
  command
      .text("--chat-template", options.chat_template, "A Jinja file (default: the tokenizer's own)")
      .shown_as("FILE");
}

void add_sequences(Command& command, int64_t& batch_size) {
  command.integer("--batch-size", batch_size, {1, kMostSequences},
                  "The most texts that are written at once");
}

}  // namespace propane::commands
