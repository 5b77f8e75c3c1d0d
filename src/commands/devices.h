// Resolves `--device`. Each function may throw Error.
#pragma once

#include "data/windows.h"
#include "device/device.h"

namespace propane::commands {

using device::Backend;
using device::Device;
using device::DeviceKind;
using device::DeviceOptions;

// Checks that `--quantize`, `--calibration` and `--no-bake` go together.
void check_int8_flags(Quantize mode, const std::filesystem::path& calibration, bool bake);
Device open_device(const DeviceOptions& options, const Notify& notify);

// Device::open checks an engine on these tokens. Short rows are joined, without their padding.
std::vector<int32_t> first_tokens(const data::Windows& data);

}  // namespace propane::commands
