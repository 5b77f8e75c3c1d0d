#include "cli/writing.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "base/error.h"
#include "cli/console.h"
#include "cli/shared_flags.h"
#include "text/printable.h"
#include "text/utf8.h"

namespace propane::cli {
namespace {

using api::DeviceKind;

double rate(int64_t tokens, double seconds) {
  return tokens > 0 && seconds > 0 ? static_cast<double>(tokens) / seconds : 0;
}

}  // namespace

void add_phase_devices(Command& command, api::LoadOptions& options) {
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

std::string checked_text(std::string text) {
  if (text::valid_utf8_prefix(text) < text.size()) {
    throw Error("is not UTF-8 text; set the terminal to UTF-8");
  }
  return text;
}

void print_text(std::string_view text) {
  struct stat status{};
  const bool is_file = fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode);
  print_result(is_file ? std::string(text) : text::printable(text));
}

JsonObject describe(const api::GenerateResult& result) {
  constexpr std::array<std::string_view, 4> kFinishes = {"length", "end", "stop", "interrupted"};
  const int64_t made = std::ssize(result.ids);
  return JsonObject()
      .add("ids", result.ids)
      .add("text", result.text)
      .add("finish", kFinishes[static_cast<size_t>(result.finish)])
      .add("prompt_ids", result.prompt_ids)
      .add("tokens_per_s", rate(made, result.seconds))
      .add("prefill_tokens_per_s",
           rate(std::ssize(result.prompt_ids) - result.reused_tokens, result.prompt_seconds))
      .add("decode_tokens_per_s", rate(made - 1, result.seconds - result.prompt_seconds));
}

JsonObject& add_devices(JsonObject& json, const api::DeviceNames& devices) {
  return json.add("device", devices.decode).add("prefill_device", devices.prefill);
}

std::string summarize(const api::GenerateResult& result) {
  const auto& [prefill, decode] = result.devices;
  return fmt::format(
      "{} token{}, {:.1f} tokens/s on {}{}", result.ids.size(), result.ids.size() == 1 ? "" : "s",
      rate(std::ssize(result.ids), result.seconds),
      prefill == decode ? decode : fmt::format("{}, after prefill on {}", decode, prefill),
      prefill == "emu" || decode == "emu" ? " (the emulator's speed, not the engine's)" : "");
}

}  // namespace propane::cli
