// A device: the CPU, or an engine beside it. It plans a request, checks the result, and loads it.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/notice.h"
#include "device/planner.h"
#include "device/verdict_cache.h"
#include "engine/emu/emulator.h"

namespace propane::device {

// A GPU only prefills, and is never the kind of a Device.
enum class DeviceKind { kAuto, kAne, kEmu, kCpu, kGpu };

struct DeviceOptions {
  DeviceKind kind = DeviceKind::kAuto;
  std::string chip = target::kDefaultChip;
  compiler::Plan plan = compiler::Plan::kFused;
  engine::Numerics numerics = engine::Numerics::kFaithful;
  std::optional<Precision> precision;  // The default depends on the CPU.
  bool scaling = true;
  bool recompute = false;
  bool bake = true;  // Frozen weights are baked where that is predicted to be faster.
  Quantize quantize = Quantize::kNone;
  std::filesystem::path calibration;  // Without it, the model writes its own text.
};

// The backend does the work, once `auto` is settled.
enum class Backend { kCpu, kEmu, kAne, kStandIn };
std::string_view name_of(Backend backend);

compiler::Peaks find_peaks(runtime::WeightStore& weights);

// It must outlive its sessions.
class Device {
 public:
  // Throws Refusal if there is no such device. Notices call the automatic choice `auto_name`.
  Device(const DeviceOptions& options, const Notify& notify, std::string auto_name = "auto");

  [[nodiscard]] Backend backend() const { return backend_; }
  // Under `auto`, a session may have been left to the CPU.
  [[nodiscard]] Backend backend(const runtime::Session& session) const {
    return session.uses_engine() ? backend_ : Backend::kCpu;
  }
  // Describes it for people: "cpu (bf16, 2 threads)".
  [[nodiscard]] std::string describe(Backend backend) const;
  [[nodiscard]] engine::Engine* engine() const { return engine_.get(); }  // It may be null.
  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const VerdictCache& verdicts() const { return verdicts_; }

  // A request with this device's precision, scaling and int8. Its frozen weights are taken to be
  // fp32.
  [[nodiscard]] compiler::Request request(compiler::Goal goal, int64_t rows = 1,
                                          int64_t seq = 1) const;

  // Throws the Refusal that open() would for want of memory. Call it before loading any weights.
  void check_fit(const graph::Model& model, compiler::Request request, DType frozen_dtype) const;
  // On the Neural Engine, the self-check runs first. On any engine, `tokens` from the start of the
  // data then show whether fp16 holds this model. If either fails, `auto` takes the CPU and the
  // others throw Refusal. Given a `typical` batch, `auto` also takes the CPU if it is faster on
  // that. It finds the peaks unless the request has them.
  std::unique_ptr<runtime::Session> open(runtime::WeightStore& weights, compiler::Request request,
                                         std::span<const int32_t> tokens = {},
                                         const runtime::Batch& typical = {}) const;
  std::unique_ptr<runtime::Session> open_on_host(runtime::WeightStore& weights,
                                                 compiler::Request request) const;
  // Tells whether the CPU may take over from this session, if its engine fails.
  [[nodiscard]] bool may_leave(const runtime::Session& session) const {
    return is_automatic() && session.uses_engine();
  }
  static constexpr int64_t kTokensChecked = 128;

 private:
  void open_driver();
  [[nodiscard]] bool is_driver() const {
    return backend_ == Backend::kAne || backend_ == Backend::kStandIn;
  }
  [[nodiscard]] bool is_automatic() const { return options_.kind == DeviceKind::kAuto; }
  [[nodiscard]] Refusal refuse_engine(const std::string& cause) const;
  [[nodiscard]] std::unique_ptr<runtime::Session> open_on_engine(
      runtime::WeightStore& weights, compiler::Request request, std::span<const int32_t> tokens,
      const runtime::Batch& typical) const;
  [[nodiscard]] std::unique_ptr<runtime::Session> load_on_driver(
      runtime::WeightStore& weights, compiler::Decisions decisions,
      const std::function<void(const compiler::Schedule&)>& before_loading) const;

  DeviceOptions options_;
  Notify notify_;
  std::string auto_name_;
  Backend backend_ = Backend::kCpu;
  Target target_;
  VerdictCache verdicts_{"", ""};  // The emulator's are never remembered.
  std::unique_ptr<engine::Engine> engine_;
  std::unique_ptr<engine::Engine> throwaway_;  // The system keeps nothing that it compiles.
};

}  // namespace propane::device
