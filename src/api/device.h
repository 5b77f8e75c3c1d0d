// From `--device` to sessions that run on it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/notice.h"
#include "engine/emu/emulator.h"
#include "runtime/session.h"

namespace propane::api {

enum class DeviceKind { kAuto, kAne, kEmu, kCpu };

struct DeviceOptions {
  DeviceKind kind = DeviceKind::kAuto;
  std::string chip = "m4";
  compiler::Plan plan = compiler::Plan::kFused;
  engine::Numerics numerics = engine::Numerics::kFaithful;
  std::optional<DType> precision;  // Empty for bf16 where the CPU has it.
  bool scaling = true;
};

// Must outlive its sessions.
class Device {
 public:
  // Throws Error if there is no such device.
  Device(const DeviceOptions& options, const Notify& notify);

  // "cpu", "emu" or "ane".
  [[nodiscard]] const std::string& name() const { return name_; }
  // For people: "cpu (bf16, 2 threads)".
  [[nodiscard]] std::string description() const;
  [[nodiscard]] bool scales_loss() const { return engine_ != nullptr && options_.scaling; }

  std::unique_ptr<runtime::Session> open(const graph::Model& model, runtime::TensorSet& weights,
                                         compiler::Goal goal, int64_t rows, int64_t seq);

 private:
  std::string name_ = "cpu";
  compiler::Options options_;
  std::unique_ptr<engine::Engine> engine_;
};

}  // namespace propane::api
