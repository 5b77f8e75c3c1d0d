#include "api/device.h"

#include "base/error.h"
#include "base/parallel.h"
#include "kernels/gemm.h"

namespace propane::api {

Device::Device(const DeviceOptions& options, const Notify& notify) {
  const target::Chip& chip = target::find_chip(options.chip);
  options_.precision =
      options.precision.value_or(kernels::has_fast_bf16() ? DType::kBF16 : DType::kF32);
  options_.scaling = options.scaling;
  switch (options.kind) {
    case DeviceKind::kCpu: break;
    case DeviceKind::kAuto: notify("--device auto took cpu: there is no Neural Engine"); break;
    case DeviceKind::kAne:
      throw Error(
          "--device ane: there is no Neural Engine; use --device cpu, or emu to emulate one");
    case DeviceKind::kEmu:
      name_ = "emu";
      options_.plan = options.plan;
      options_.chip = &chip;
      engine_ = engine::make_emulator(chip, options.numerics);
      break;
  }
}

std::string Device::description() const {
  if (engine_ != nullptr) return fmt::format("{} ({})", name_, options_.chip->name);
  return fmt::format("{} ({}, {} thread{})", name_, name_of(options_.precision), thread_count(),
                     thread_count() == 1 ? "" : "s");
}

std::unique_ptr<runtime::Session> Device::open(const graph::Model& model,
                                               runtime::TensorSet& weights, compiler::Goal goal,
                                               int64_t rows, int64_t seq) {
  compiler::Options options = options_;
  options.goal = goal;
  options.rows = rows;
  options.seq = seq;
  return std::make_unique<runtime::Session>(model, weights, options, engine_.get());
}

}  // namespace propane::api
