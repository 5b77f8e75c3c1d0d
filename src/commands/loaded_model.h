// A model made ready to decode: frozen in its file's width, with its adapter, on its devices.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "commands/adapter_source.h"
#include "commands/devices.h"
#include "commands/model_source.h"
#include "generate/decoder.h"

namespace propane::commands {

struct LoadOptions {
  DeviceOptions device;  // With no precision, the host computes in fp32 on any CPU.
  // Each takes the place of device.kind for its phase.
  std::optional<DeviceKind> prefill_device;
  std::optional<DeviceKind> decode_device;
};

// Each is the name of a Backend, or "gpu".
struct DeviceNames {
  std::string prefill;
  std::string decode;
};

class LoadedModel {
 public:
  // Each sequence starts with room for `capacity` tokens. `seed` seeds random weights. Throws
  // Error.
  LoadedModel(const ModelSource& source, const LoadOptions& options, int64_t capacity, int64_t seed,
              const Notify& notify, std::span<const int32_t> calibration = {}, int sequences = 1);
  ~LoadedModel();
  LoadedModel(const LoadedModel&) = delete;  // The decoder refers to the other members.
  LoadedModel& operator=(const LoadedModel&) = delete;

  // Throws the Error that the constructor would for want of a device.
  static void check_devices(const LoadOptions& options);

  [[nodiscard]] generate::Decoder& decoder() const { return *decoder_; }
  [[nodiscard]] AdaptedWeights& weights() { return weights_; }
  [[nodiscard]] const Device& device() const { return device_; }
  // Names the devices now in use, since the CPU may have taken over.
  [[nodiscard]] DeviceNames devices() const;

 private:
  Device device_;
  AdaptedWeights weights_;
  std::unique_ptr<gpu::Prefill> gpu_;
  std::unique_ptr<generate::Decoder> decoder_;
};

}  // namespace propane::commands
