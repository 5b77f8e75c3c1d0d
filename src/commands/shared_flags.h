// Flags that mean the same in every command.
#pragma once

#include <string>

#include "commands/command.h"
#include "commands/devices.h"
#include "commands/lora_options.h"

namespace propane::commands {

inline constexpr int64_t kMaxSequence = 1 << 20;
inline constexpr Range<int64_t> kBatchSizes = {1, 1 << 16};

struct DataOptions {
  bool mask_prompt = false;
  std::string chat_template;  // It names a file, or "none". If empty, the tokenizer's is used.
  std::string separator;      // If it is not empty, it separates the documents of plain text.
  std::optional<std::string> system;  // A chat that has no system message gets this one.
  bool as_version1 = false;  // This resumes a run of the first release: see data/version1.h.
};

void add_threads(Command& command);
void add_chip(Command& command, std::string& chip);  // target::find_chip checks the name.
void add_numerics(Command& command, engine::Numerics& numerics);
Flag& add_model(Command& command, std::string& model);
void add_adapter(Command& command, std::filesystem::path& adapter);
void add_seed(Command& command, int64_t& seed);
void add_tokenizer(Command& command, std::string& tokenizer);
// Adds the flags of rows too, and returns --data.
Flag& add_data(Command& command, std::filesystem::path& data, DataOptions& reading);
void add_row_flags(Command& command, DataOptions& reading);
Flag& add_seq_len(Command& command, std::optional<int64_t>& seq_len);
Flag& add_accum(Command& command, int64_t& accum, std::string help);
Flag& add_val_fraction(Command& command, double& fraction, std::string help);
void add_lora(Command& command, LoraOptions& lora);
void add_recompute(Command& command, bool& recompute);
void add_plan(Command& command, compiler::Plan& plan, bool& bake);
void add_quantize(Command& command, Quantize& quantize, std::filesystem::path& calibration);
// Adds the flags of a device that do not depend on a model.
void add_hardware(Command& command, DeviceOptions& device);
// Adds the flags of add_hardware, add_plan and add_quantize.
void add_device(Command& command, DeviceOptions& device);
// Adds --prefill-device and --decode-device.
void add_phase_devices(Command& command, std::optional<DeviceKind>& prefill,
                       std::optional<DeviceKind>& decode);

// Checks the text of a flag that a model reads. Throws Error unless it is UTF-8.
std::string checked_text(std::string text);
Flag& add_prompt(Command& command, std::string name, std::string& prompt, std::string help);

}  // namespace propane::commands
