#include "commands/shared_flags.h"

#include <algorithm>

#include "base/error.h"
#include "text/utf8.h"

namespace propane::commands {
namespace {

template <class Kind>
std::vector<std::pair<std::string, Kind>> device_kinds() {
  using enum DeviceKind;
  return {{"auto", kAuto}, {"ane", kAne}, {"emu", kEmu}, {"cpu", kCpu}};
}

}  // namespace

void add_threads(Command& command) {
  command.integer("--threads", *command.threads, {0, 1024}, "CPU threads")
      .by_default("every core; on a Mac, the performance cores")
      .on_resume(Resume::kForgotten);
}

void add_chip(Command& command, std::string& chip) {
  command.text("--chip", chip, "m1 to m5, also m4-max and the like").shown_as("CHIP");
}

void add_numerics(Command& command, engine::Numerics& numerics) {
  command.choice<engine::Numerics>(
      "--numerics", numerics,
      {{"faithful", engine::Numerics::kFaithful}, {"wide", engine::Numerics::kWide}},
      "The emulator's sums: the chip's fixed point, or fp32");
}

Flag& add_model(Command& command, std::string& model) {
  return command
      .text("--model", model,
            "A preset (tiny, stories15m, stories110m, qwen3-0.6b), a Hugging Face folder, a hub "
            "name (owner/name), a config.json, a model of llama2.c or maderix/ANE, or (not to "
            "train) a checkpoint")
      .shown_as("MODEL");
}

void add_adapter(Command& command, std::filesystem::path& adapter) {
  command.path("--adapter", adapter, "A LoRA adapter for the model, from propane, peft or mlx-lm")
      .shown_as("DIR");
}

void add_seed(Command& command, int64_t& seed) {
  command.integer("--seed", seed, {.low = 0}, "For random weights, data order and sampling")
      .on_resume(Resume::kFixed);
}

void add_tokenizer(Command& command, std::string& tokenizer) {
  command
      .text("--tokenizer", tokenizer,
            "bytes, a tokenizer.json, its folder, a hub name, or llama2.c's tokenizer.bin "
            "(default: the model's own, else bytes)")
      .shown_as("PATH");
}

Flag& add_data(Command& command, std::filesystem::path& data, DataOptions& reading) {
  Flag& flag = command.path(
      "--data", data, "Text, rows (JSONL, JSON or CSV), a token file (.bin), or a folder of them");
  add_row_flags(command, reading);
  command.text("--separator", reading.separator,
               "What parts the documents of plain text (default: '<|endoftext|>')");
  return flag;
}

void add_row_flags(Command& command, DataOptions& reading) {
  command.toggle("--mask-prompt", reading.mask_prompt,
                 "No loss on the prompt, or on any message but the assistant's");
  command
      .text("--chat-template", reading.chat_template,
            "A Jinja file, or none to join prompt and completion as they are (default: the "
            "tokenizer's own)")
      .shown_as("FILE");
}

Flag& add_seq_len(Command& command, std::optional<int64_t>& seq_len) {
  return command
      .integer("--seq-len,--max-seq-length", seq_len, {1, kMaxSequence}, "Tokens in a row")
      .by_default("256, or for rows of data enough to cut none")
      .on_resume(Resume::kFixed);
}

Flag& add_accum(Command& command, int64_t& accum, std::string help) {
  return command.integer("--accum,--grad-accumulation-steps", accum, {1, 1 << 20}, std::move(help));
}

Flag& add_val_fraction(Command& command, double& fraction, std::string help) {
  return command.number("--val-fraction", fraction, {0, 0.99}, std::move(help));
}

void add_lora(Command& command, LoraOptions& lora) {
  const auto is_on = [&lora] { return lora.rank > 0; };
  const auto set_targets = [&lora](const std::string& list) {
    lora.targets.clear();
    for (size_t at = 0, end = 0; at < list.size(); at = end + 1) {
      end = std::min(list.find_first_of(", ", at), list.size());
      if (end > at) lora.targets.push_back(list.substr(at, end - at));
    }
    if (lora.targets.empty()) throw Error("is empty; give names, parted by commas");
  };
  command
      .integer("--lora-rank", lora.rank, {0, kMaxLoraRank},
               "Freeze the model and train adapters of this rank; 0 trains every weight")
      .on_resume(Resume::kFixed);
  command
      .number("--lora-alpha", lora.alpha, {1e-3, 1e5},
              "Adapters are multiplied by alpha / rank (default: twice the rank)")
      .on_resume(Resume::kFixed)
      .when(is_on);
  command
      .custom("--lora-targets", "NAMES",
              "Projections to adapt, such as q_proj,v_proj (default: all of them)", set_targets,
              [&lora] { return lora.targets; })
      .list()
      .on_resume(Resume::kFixed)
      .when(is_on);
}

void add_recompute(Command& command, bool& recompute) {
  command.toggle("--recompute,--grad-checkpoint", recompute,
                 "Save memory by running each layer again in the backward pass");
}

void add_plan(Command& command, compiler::Plan& plan, bool& bake) {
  std::vector<std::pair<std::string, compiler::Plan>> plans;
  plans.reserve(compiler::kEnginePlans.size());
  for (const compiler::Plan each : compiler::kEnginePlans) plans.emplace_back(name_of(each), each);
  command.choice("--plan", plan, plans, "How work is divided between the engine and the CPU");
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
      .shown_as("FILE");
}

void add_hardware(Command& command, DeviceOptions& device) {
  command.choice("--device", device.kind, device_kinds<DeviceKind>(),
                 "The Neural Engine, its emulator or the CPU; auto never emulates");
  add_chip(command, device.chip);
  add_numerics(command, device.numerics);
  // Ranks compare it as given: under `auto`, unlike CPUs each take their fastest, and sum in fp32.
  command
      .choice<std::optional<Precision>>(
          "--precision", device.precision,
          {{"auto", std::nullopt},
           {"fp32", Precision::kF32},
           {"bf16", Precision::kBF16},
           {"int16", Precision::kInt16}},
          "Of the CPU's matmuls; auto is fp32, or outside generation int16 where that is faster")
      .same_on_all_ranks();
  add_threads(command);
}

void add_device(Command& command, DeviceOptions& device) {
  add_hardware(command, device);
  add_plan(command, device.plan, device.bake);
  add_quantize(command, device.quantize, device.calibration);
}

void add_phase_devices(Command& command, std::optional<DeviceKind>& prefill,
                       std::optional<DeviceKind>& decode) {
  const auto kinds = device_kinds<std::optional<DeviceKind>>();
  auto or_gpu = kinds;
  or_gpu.emplace_back("gpu", DeviceKind::kGpu);
  command.choice("--prefill-device", prefill, or_gpu, "What reads the prompt (default: --device)");
  command.choice("--decode-device", decode, kinds, "What makes each token (default: --device)");
}

std::string checked_text(std::string text) {
  if (text::valid_utf8_prefix(text) == text.size()) return text;
  throw Error("is not UTF-8 text; set the terminal to UTF-8");
}

Flag& add_prompt(Command& command, std::string name, std::string& prompt, std::string help) {
  Flag& flag = command.text(std::move(name), prompt, std::move(help));
  flag.set = [&prompt](const std::string& text) { prompt = checked_text(text); };
  flag.get = [] { return JsonValue(); };
  return flag;
}

}  // namespace propane::commands
