#include "commands/generation_flags.h"

#include "base/error.h"
#include "commands/shared_flags.h"
#include "text/utf8.h"

namespace propane::commands {

void add_phase_devices(Command& command, LoadOptions& options) {
  const std::vector<std::pair<std::string, std::optional<DeviceKind>>> kinds = {
      {"auto", DeviceKind::kAuto},
      {"ane", DeviceKind::kAne},
      {"emu", DeviceKind::kEmu},
      {"cpu", DeviceKind::kCpu}};
  command.choice("--prefill-device", options.prefill_device, kinds,
                 "What reads the prompt (default: --device)");
  command.choice("--decode-device", options.decode_device, kinds,
                 "What makes each token (default: --device)");
  for (Flag& flag : command.flags) {
    if (flag.names == "--precision") flag.help = "Of the CPU's matmuls; auto is fp32 here";
  }
}

void add_generation(Command& command, GenerationOptions& options, int64_t default_max_tokens) {
  generate::Request& request = options.request;
  const auto models_or = [](auto value) { return fmt::format("the model's, or else {}", value); };
  const generate::Settings usual;
  command.integer("--max-tokens", request.max_tokens, {0, kMaxSequence}, "The most tokens to add")
      .default_text = models_or(default_max_tokens);
  command
      .number("--temperature,--temp", request.temperature, {0, generate::kMostTemperature},
              "0 is greedy")
      .default_text = models_or(usual.temperature);
  command
      .integer("--top-k", request.top_k, {.low = 0},
               "Draw only from so many of the likeliest tokens; 0 for all")
      .default_text = models_or(usual.top_k);
  command
      .number("--top-p", request.top_p, {0, 1},
              "Draw only from the likeliest tokens that reach this probability")
      .default_text = models_or(usual.top_p);
  command
      .number("--min-p", request.min_p, {0, 1},
              "Draw only from tokens with at least this share of the likeliest's probability")
      .default_text = models_or(usual.min_p);
  command
      .number("--repetition-penalty", request.repetition_penalty,
              {generate::kLeastPenalty, generate::kMostPenalty},
              "Above 1, makes the tokens so far less likely")
      .default_text = models_or(usual.repetition_penalty);
  command.toggle("--no-generation-config", options.generation_config,
                 "Ignore the model's own settings for sampling and length", false);
  command
      .custom("--stop", "TEXT", "End before this text; may be given more than once",
              [&request](const std::string& text) {
                if (text.empty()) throw Error("is empty; give the text to stop at");
                request.stops.push_back(checked_text(text));
              })
      .repeats = true;
  add_seed(command, request.seed);
  command.path("--adapter", options.adapter, "A LoRA adapter for the model, from peft or propane")
      .value_name = "DIR";
  add_tokenizer(command, options.tokenizer);
  add_device(command, options.device);
  add_phase_devices(command, options);
}

void add_generate_flags(Command& command, GenerateOptions& options) {
  add_model(command, options.model);
  command.text("--prompt", options.prompt,
               "The text to continue (default: the model's BOS, or else a line end)");
  command
      .integer("--context", options.context, {0, kMaxSequence},
               "The most tokens that the model sees; past them it forgets the oldest")
      .default_text = "the model's limit, at which the text ends";
  add_generation(command, options, kDefaultNewTokens);
}

std::string checked_text(std::string text) {
  if (text::valid_utf8_prefix(text) < text.size()) {
    throw Error("is not UTF-8 text; set the terminal to UTF-8");
  }
  return text;
}

}  // namespace propane::commands
