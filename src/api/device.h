// From `--device` to sessions that run on it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "base/notice.h"
#include "engine/emu/emulator.h"
#include "runtime/decoder.h"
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
  bool recompute = false;
  Quantize quantize = Quantize::kNone;
  std::filesystem::path calibration;  // Empty for text that the model writes itself.
};

// The weights of a model's frozen().
struct Frozen {
  DType dtype = DType::kF32;  // Holds them exactly.
  runtime::ReadFrozen read;
};

// Must outlive its sessions.
class Device {
 public:
  // Throws Error if there is no such device.
  Device(const DeviceOptions& options, const Notify& notify);

  // "cpu", "emu" or "ane". The engine gives way to "cpu" in open() if no block passes its check.
  [[nodiscard]] const std::string& name() const { return name_; }
  // For people: "cpu (bf16, 2 threads)".
  [[nodiscard]] std::string description() const;
  [[nodiscard]] const compiler::Options& options() const { return options_; }
  [[nodiscard]] engine::Engine* engine() const { return engine_.get(); }  // May be null.
  [[nodiscard]] bool scales_loss() const { return name_ != "cpu" && options_.scaling; }

  // Throws the Error that open() would for want of memory. Call it before loading any weights.
  void check_fit(const graph::Model& model, compiler::Goal goal, int64_t rows, int64_t seq,
                 DType frozen_dtype = DType::kF32);
  // On the Neural Engine, runs the self-check first.
  std::unique_ptr<runtime::Session> open(const graph::Model& model, runtime::TensorSet& weights,
                                         compiler::Goal goal, int64_t rows, int64_t seq,
                                         const Frozen& frozen = {});
  // `sides` says which of prefill and decoding go to this device's engine, if it has one. On the
  // Neural Engine the decoder checks its own programs. `model` and `weights` must outlive it.
  std::unique_ptr<runtime::Decoder> open_decoder(const graph::Model& model,
                                                 const runtime::TensorSet& weights,
                                                 int64_t capacity, runtime::Sides sides,
                                                 const Frozen& frozen = {});

 private:
  void set_up(compiler::Goal goal, int64_t rows, int64_t seq, DType frozen_dtype);
  void open_driver();
  void check_engine(const graph::Model& model);

  Notify notify_;
  bool automatic_;
  std::string name_ = "cpu";
  std::string machine_;  // What a verdict of the self-check depends on, besides the programs.
  compiler::Options options_;
  std::unique_ptr<engine::Engine> engine_;
};

}  // namespace propane::api
