// From `--device` to sessions that run on it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/notice.h"
#include "engine/emu/emulator.h"
#include "runtime/decoder.h"
#include "runtime/session.h"

namespace propane::data {
class Windows;
}

namespace propane::commands {

enum class DeviceKind { kAuto, kAne, kEmu, kCpu };

struct DeviceOptions {
  DeviceKind kind = DeviceKind::kAuto;
  std::string chip = "m4";
  compiler::Plan plan = compiler::Plan::kFused;
  engine::Numerics numerics = engine::Numerics::kFaithful;
  std::optional<Precision> precision;  // Empty for this CPU's default.
  bool scaling = true;
  bool recompute = false;
  bool bake = true;  // Frozen weights, where that is predicted to be faster.
  Quantize quantize = Quantize::kNone;
  std::filesystem::path calibration;  // Empty for text that the model writes itself.
};

// The weights of a model's frozen().
struct Frozen {
  DType dtype = DType::kF32;  // Holds them exactly.
  runtime::ReadFrozen read;
};

// Of the weights of all the frozen projections, and of the activations that go into them.
struct Int8Share {
  double weights = 0;
  double activations = 0;
};

// Must outlive its sessions.
class Device {
 public:
  // Throws Error if there is no such device.
  Device(const DeviceOptions& options, const Notify& notify);

  // "cpu", "emu", "ane" or "stand-in". Under `auto` it may become "cpu" in open().
  [[nodiscard]] const std::string& name() const { return name_; }
  // For people: "cpu (bf16, 2 threads)".
  [[nodiscard]] std::string description() const;
  [[nodiscard]] const compiler::Options& options() const { return options_; }
  [[nodiscard]] engine::Engine* engine() const { return engine_.get(); }  // May be null.
  [[nodiscard]] bool scales_loss() const { return name_ != "cpu" && options_.scaling; }

  // The tokens of `--calibration`: see read_calibration. Call it before opening anything.
  void calibrate_on(std::vector<int32_t> tokens) { calibration_tokens_ = std::move(tokens); }
  // What calibration chose; empty unless an engine runs all of it.
  [[nodiscard]] std::vector<compiler::Calibrated> calibration() const;

  // Throws the Error that open() would for want of memory. Call it before loading any weights.
  void check_fit(const graph::Model& model, compiler::Goal goal, int64_t rows, int64_t seq,
                 DType frozen_dtype = DType::kF32);
  // On the Neural Engine, runs the self-check first. On any engine, the start of `data` then shows
  // whether fp16 holds this model. If either fails, `auto` takes the CPU and others throw Error.
  std::unique_ptr<runtime::Session> open(const graph::Model& model, runtime::TensorSet& weights,
                                         compiler::Goal goal, int64_t rows, int64_t seq,
                                         const Frozen& frozen = {},
                                         const data::Windows* data = nullptr);
  // `sides` says which of prefill and decoding go to this device's engine, if it has one, and
  // `required` which may not leave it. The decoder checks its own programs. `model` and `weights`
  // must outlive it.
  std::unique_ptr<runtime::Decoder> open_decoder(const graph::Model& model,
                                                 const runtime::TensorSet& weights,
                                                 int64_t capacity, runtime::Sides sides,
                                                 runtime::Sides required,
                                                 const Frozen& frozen = {});

 private:
  void set_up(compiler::Goal goal, int64_t rows, int64_t seq, DType frozen_dtype);
  void open_driver();
  void choose_baking(const graph::Model& model);
  void calibrate(const graph::Model& model, const runtime::TensorSet& weights,
                 const Frozen& frozen);
  void check_engine(const graph::Model& model);
  void leave_engine(const graph::Model& model, const std::string& cause);
  std::unique_ptr<runtime::Session> load(const graph::Model& model, runtime::TensorSet& weights,
                                         const Frozen& frozen);

  Notify notify_;
  bool automatic_;
  bool may_bake_;
  std::vector<int32_t> calibration_tokens_;
  std::string name_ = "cpu";
  std::string machine_;  // What a verdict of the self-check depends on, besides the programs.
  compiler::Options options_;
  std::unique_ptr<engine::Engine> engine_;
};

}  // namespace propane::commands
