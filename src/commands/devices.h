// Resolves `--device`, `--quantize` and `--calibration`. Each function may throw Error.
#pragma once

#include "data/windows.h"
#include "device/device.h"
#include "text/tokenizer.h"

namespace propane::commands {

using device::Backend;
using device::Device;
using device::DeviceKind;
using device::DeviceOptions;
using runtime::Frozen;
struct ModelSource;

// Checks that `--quantize`, `--calibration` and `--no-bake` go together.
void check_int8_flags(Quantize mode, const std::filesystem::path& calibration, bool bake);
Device open_device(const DeviceOptions& options, const Notify& notify);

// Reads the tokens of `--calibration`, if it is given. A token file needs no tokenizer.
std::vector<int32_t> read_calibration(const std::filesystem::path& file,
                                      const std::function<const text::Tokenizer&()>& tokenizer,
                                      const ModelSource& source);
// Calibrates `mode` if the target has an engine, and tells the user if its chip gains nothing.
quant::Int8 calibrate_int8(runtime::WeightStore& weights, Quantize mode,
                           const device::Target& target, std::span<const int32_t> tokens,
                           const Notify& notify);

// Device::open checks an engine on these tokens. Short rows are joined, without their padding.
std::vector<int32_t> first_tokens(const data::Windows& data);

}  // namespace propane::commands
