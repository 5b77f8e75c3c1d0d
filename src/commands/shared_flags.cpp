#include "commands/shared_flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"

namespace propane::commands {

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
                            "folder, a hub name (owner/name), a config.json, a llama2.c model or a "
                            "maderix/ANE checkpoint");
  flag.value_name = "MODEL";
  flag.required();
}

void add_seed(Command& command, int64_t& seed) {
  command.integer("--seed", seed, {.low = 0}, "Of random weights, data order and sampling");
}

void add_tokenizer(Command& command, std::string& tokenizer) {
  command.text("--tokenizer", tokenizer,
               "bytes, a tokenizer.json, its folder, a hub name, or llama2.c's tokenizer.bin "
               "(default: the model's own, else bytes)");
}

void add_data(Command& command, std::filesystem::path& data, DataOptions& reading) {
  command
      .path("--data", data,
            "Text, rows (JSONL, JSON or CSV), a token file (.bin), or a folder of them")
      .required();
  add_row_flags(command, reading);
  command.text("--separator", reading.separator,
               "What parts the documents of plain text (default: '<|endoftext|>')");
}

void add_row_flags(Command& command, DataOptions& reading) {
  command.toggle("--mask-prompt", reading.mask_prompt,
                 "No loss on the prompt, or on any message but the assistant's");
  command
      .text("--chat-template", reading.chat_template,
            "A Jinja file, or none to join prompt and completion as they are (default: the "
            "tokenizer's own)")
      .value_name = "FILE";
}

void add_seq_len(Command& command, std::optional<int64_t>& seq_len) {
  command.integer("--seq-len,--max-seq-length", seq_len, {1, kMaxSequence},
                  "Tokens in a row (default: 256, or for rows of data enough to cut none)");
}

void add_plan(Command& command, compiler::Plan& plan) {
  std::vector<std::pair<std::string, compiler::Plan>> plans;
  plans.reserve(compiler::kEnginePlans.size());
  for (const compiler::Plan each : compiler::kEnginePlans) plans.emplace_back(name_of(each), each);
  command.choice<compiler::Plan>("--plan", plan, plans,
                                 "How work is divided between the engine and the CPU");
}

void add_lora(Command& command, LoraOptions& lora) {
  command.integer("--lora-rank", lora.rank, {0, 1024},
                  "Freeze the model and train adapters of this rank; 0 trains every weight");
  command.number("--lora-alpha", lora.alpha, {1e-3, 1e5},
                 "Adapters are multiplied by alpha / rank (default: twice the rank)");
  command.custom("--lora-targets", "NAMES",
                 "Projections to adapt, such as q_proj,v_proj (default: all of them)",
                 [&lora](const std::string& list) {
                   lora.targets.clear();
                   for (size_t at = 0, end = 0; at < list.size(); at = end + 1) {
                     end = std::min(list.find_first_of(", ", at), list.size());
                     if (end > at) lora.targets.push_back(list.substr(at, end - at));
                   }
                   if (lora.targets.empty()) throw Error("is empty; give names, parted by commas");
                 });
}

void add_recompute(Command& command, bool& recompute) {
  command.toggle("--recompute,--grad-checkpoint", recompute,
                 "Save memory by running each layer again in the backward pass");
}

void add_no_bake(Command& command, bool& bake) {
  command.toggle("--no-bake", bake,
                 "Give the engine frozen weights as inputs: fewer programs to compile", false);
}

void add_quantize(Command& command, Quantize& quantize, std::filesystem::path& calibration) {
  std::vector<std::pair<std::string, Quantize>> modes;
  for (const Quantize mode : {Quantize::kNone, Quantize::kW8, Quantize::kW8A8})
    modes.emplace_back(name_of(mode), mode);
  command.choice<Quantize>("--quantize", quantize, modes,
                           "int8 weights (w8), or weights and activations (w8a8); not in training");
  command
      .path("--calibration", calibration,
            "Text or tokens (.bin) to fit --quantize to on the engine (default: text that the "
            "model writes)")
      .value_name = "FILE";
}

void add_device(Command& command, DeviceOptions& device) {
  command.choice<DeviceKind>("--device", device.kind,
                             {{"auto", DeviceKind::kAuto},
                              {"ane", DeviceKind::kAne},
                              {"emu", DeviceKind::kEmu},
                              {"cpu", DeviceKind::kCpu}},
                             "The Neural Engine, its emulator or the CPU; auto never emulates");
  add_chip(command, device.chip);
  add_plan(command, device.plan);
  add_numerics(command, device.numerics);
  command.choice<std::optional<Precision>>(
      "--precision", device.precision,
      {{"auto", std::nullopt},
       {"fp32", Precision::kF32},
       {"bf16", Precision::kBF16},
       {"int16", Precision::kInt16}},
      "Of the CPU's matmuls; auto is int16 where that is faster, and else fp32");
  add_no_bake(command, device.bake);
  add_quantize(command, device.quantize, device.calibration);
  add_threads(command);
}

}  // namespace propane::commands
