#include "commands/devices.h"

#include <algorithm>

#include "base/error.h"

namespace propane::commands {

void check_int8_flags(Quantize mode, const std::filesystem::path& calibration, bool bake) {
  if (mode == Quantize::kNone && !calibration.empty())
    throw Error("--calibration: has no effect without --quantize; add --quantize w8 or w8a8");
  if (mode != Quantize::kNone && !bake)
    throw Error(
        "--no-bake: the engine takes int8 weights only baked in; leave out that or --quantize");
}

Device open_device(const DeviceOptions& options, const Notify& notify) {
  check_int8_flags(options.quantize, options.calibration, options.bake);
  Device device(options, notify, "--device auto");
  if (!options.calibration.empty() && device.engine() == nullptr) {
    notify("--calibration has no effect on the CPU, whose int8 needs none");
  }
  return device;
}

std::vector<int32_t> first_tokens(const data::Windows& data) {
  // The check gives each token a target, and an engine's micro-batch has room for at least 64.
  const int64_t most = std::min(
      data.longest(), std::clamp<int64_t>(data.most_targets(), 64, Device::kTokensChecked));
  std::vector<int32_t> tokens, row(data.longest()), targets(data.longest());
  for (int64_t i = 0; i < data.size() && std::ssize(tokens) < most; ++i) {
    const int64_t count = std::min(data.read(i, 0, row, targets), most - std::ssize(tokens));
    tokens.insert(tokens.end(), row.begin(), row.begin() + count);
  }
  return tokens;
}

}  // namespace propane::commands
