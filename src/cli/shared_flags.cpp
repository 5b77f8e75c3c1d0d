#include "cli/shared_flags.h"

#include "base/parallel.h"

namespace propane::cli {

void add_json(Command& command, bool& json) {
  command.toggle("--json", json, "Print the result as one JSON object");
}

void add_threads(Command& command) {
  command.custom("--threads", "N", "CPU threads (default: every core)",
                 [](const std::string& text) {
                   set_thread_count(static_cast<int>(parse_integer(text, {0, 1024})));
                 });
}

void add_chip(Command& command, std::string& chip) {
  chip = "m4";
  command.text("--chip", chip, "m1 to m5, also m4-max and the like").value_name = "CHIP";
}

void add_numerics(Command& command, engine::Numerics& numerics) {
  numerics = engine::Numerics::kFaithful;
  command.choice<engine::Numerics>(
      "--numerics", numerics,
      {{"faithful", engine::Numerics::kFaithful}, {"wide", engine::Numerics::kWide}},
      "The emulator's sums: the chip's fixed point, or fp32");
}

void add_model(Command& command, std::string& model) {
  Flag& flag = command.text("--model", model,
                            "A preset (tiny, stories15m, stories110m, qwen3-0.6b), a Hugging Face "
                            "folder or a config.json");
  flag.value_name = "MODEL";
  flag.required();
}

void add_seed(Command& command, int64_t& seed) {
  command.integer("--seed", seed, {.low = 0}, "Of random weights, data order and sampling");
}

}  // namespace propane::cli
