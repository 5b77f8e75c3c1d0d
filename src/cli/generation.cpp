#include "cli/generation.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/console.h"
#include "text/printable.h"

namespace propane::cli {
namespace {

double rate(int64_t tokens, double seconds) {
  return tokens > 0 && seconds > 0 ? static_cast<double>(tokens) / seconds : 0;
}

bool is_emulated(std::string_view device) { return device == "emu" || device == "stand-in"; }

}  // namespace

void print_text(std::string_view text) {
  struct stat status{};
  const bool is_file = fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode);
  print_result(is_file ? std::string(text) : text::printable(text));
}

JsonValue describe(const commands::GenerateResult& result) {
  const int64_t made = std::ssize(result.ids);
  return {{"ids", result.ids},
          {"text", result.text},
          {"finish", name_of(result.finish)},
          {"prompt_ids", result.prompt_ids},
          {"tokens_per_s", rate(made, result.seconds)},
          {"prefill_tokens_per_s",
           rate(std::ssize(result.prompt_ids) - result.reused_tokens, result.prompt_seconds)},
          {"decode_tokens_per_s", rate(made - 1, result.seconds - result.prompt_seconds)}};
}

void print_json(JsonValue json, const commands::DeviceNames& devices) {
  json["device"] = devices.decode;
  json["prefill_device"] = devices.prefill;
  print_result(json_line(json) + "\n");
}

std::string summarize(const commands::GenerateResult& result) {
  const auto& [prefill, decode] = result.devices;
  return fmt::format(
      "{} token{}, {:.1f} tokens/s on {}{}", result.ids.size(), result.ids.size() == 1 ? "" : "s",
      rate(std::ssize(result.ids), result.seconds),
      prefill == decode ? decode : fmt::format("{}, after prefill on {}", decode, prefill),
      is_emulated(prefill) || is_emulated(decode) ? " (the emulator's speed, not the engine's)"
                                                  : "");
}

}  // namespace propane::cli
