// Flags that mean the same in every command.
#pragma once

#include <string>

#include "commands/command.h"
#include "commands/data_options.h"
#include "commands/device.h"
#include "commands/lora_options.h"
#include "engine/emu/emulator.h"

namespace propane::commands {

inline constexpr int64_t kMaxSequence = 1 << 20;
inline constexpr Range<int64_t> kBatchSizes = {1, 1 << 16};

void add_json(Command& command, bool& json);
// Takes effect as it is read.
void add_threads(Command& command);
// These two set their defaults. target::find_chip checks the name.
void add_chip(Command& command, std::string& chip);
void add_numerics(Command& command, engine::Numerics& numerics);
void add_model(Command& command, std::string& model);
void add_seed(Command& command, int64_t& seed);
void add_tokenizer(Command& command, std::string& tokenizer);
void add_data(Command& command, std::filesystem::path& data, DataOptions& reading);
// --mask-prompt and --chat-template, which add_data includes.
void add_row_flags(Command& command, DataOptions& reading);
void add_seq_len(Command& command, std::optional<int64_t>& seq_len);
void add_plan(Command& command, compiler::Plan& plan);
// --lora-rank, --lora-alpha and --lora-targets.
void add_lora(Command& command, LoraOptions& lora);
void add_recompute(Command& command, bool& recompute);
void add_no_bake(Command& command, bool& bake);
// --quantize and --calibration.
void add_quantize(Command& command, Quantize& quantize, std::filesystem::path& calibration);
// Those three, --device, --chip, --plan, --numerics, --precision and --threads.
void add_device(Command& command, DeviceOptions& device);

}  // namespace propane::commands
