#include "flags/writing.h"

#include "base/error.h"
#include "flags/shared.h"
#include "text/utf8.h"

namespace propane::flags {

void add_phase_devices(Command& command, api::LoadOptions& options) {
  using api::DeviceKind;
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

void add_writing(Command& command, api::WritingOptions& options) {
  generate::Settings& settings = options.settings;
  command.integer("--max-tokens", settings.max_tokens, {0, kMaxSequence}, "The most tokens to add");
  command.number("--temperature,--temp", settings.temperature, {0, 1e6}, "0 is greedy");
  command.integer("--top-k", settings.top_k, {.low = 0},
                  "Draw only from so many of the likeliest tokens; 0 for all");
  command.number("--top-p", settings.top_p, {0, 1},
                 "Draw only from the likeliest tokens that reach this probability");
  command
      .custom("--stop", "TEXT", "End before this text; may be given more than once",
              [&options](const std::string& text) {
                if (text.empty()) throw Error("is empty; give the text to stop at");
                options.stops.push_back(checked_text(text));
              })
      .repeats = true;
  add_seed(command, settings.seed);
  command.path("--adapter", options.adapter, "A LoRA adapter for the model, from peft or propane")
      .value_name = "DIR";
  add_tokenizer(command, options.tokenizer);
  add_device(command, options.device);
  add_phase_devices(command, options);
}

void add_generate_flags(Command& command, api::GenerateOptions& options) {
  add_model(command, options.model);
  command.text("--prompt", options.prompt,
               "The text to continue (default: the model's BOS, or else a line end)");
  command.integer("--context", options.settings.context, {0, kMaxSequence},
                  "The most tokens that the model sees, such as its --seq-len; 0 for all");
  add_writing(command, options);
}

std::string checked_text(std::string text) {
  if (text::valid_utf8_prefix(text) < text.size()) {
    throw Error("is not UTF-8 text; set the terminal to UTF-8");
  }
  return text;
}

}  // namespace propane::flags
