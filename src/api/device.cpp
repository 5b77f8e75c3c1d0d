#include "api/device.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "engine/ane/driver.h"
#include "engine/ane/machine.h"
#include "kernels/gemm.h"
#include "runtime/memory_need.h"
#include "runtime/self_check.h"

namespace propane::api {

using compiler::Plan;

Device::Device(const DeviceOptions& options, const Notify& notify)
    : notify_(notify), automatic_(options.kind == DeviceKind::kAuto) {
  options_.chip = &target::find_chip(options.chip);
  options_.precision =
      options.precision.value_or(kernels::has_fast_bf16() ? DType::kBF16 : DType::kF32);
  options_.scaling = options.scaling;
  options_.recompute = options.recompute;
  if (options.kind == DeviceKind::kEmu) {
    name_ = "emu";
    engine_ = engine::make_emulator(*options_.chip, options.numerics);
  } else if (options.kind != DeviceKind::kCpu) {
    open_driver();
  }
  if (engine_ != nullptr) options_.plan = options.plan;
}

void Device::open_driver() {
  const engine::Machine machine = engine::describe_machine();
  const engine::Route route = engine::default_route();
  engine::back_off();  // Like a misspelt route, a bad setting is no reason to take the CPU.
  if (machine.chip != nullptr) options_.chip = machine.chip;
  try {
    engine_ = engine::make_driver(route, *options_.chip);
  } catch (const Error& error) {
    if (automatic_) return notify_(fmt::format("--device auto took cpu: {}", error.what()));
    throw Error("--device ane: {}; use --device cpu, or --device emu to emulate an engine",
                error.what());
  }
  name_ = "ane";
  machine_ = fmt::format("{}, {}, {}, {}", machine.processor, machine.os_build, name_of(route),
                         machine.stand_in ? "stand-in" : "real");
}

void Device::check_engine(const graph::Model& model) {
  const runtime::VerdictCache cache(runtime::VerdictCache::default_folder(), machine_);
  options_.block_plans = runtime::check_blocks(model, options_, *engine_, cache, notify_);
  if (std::ranges::count(options_.block_plans, Plan::kHost) == std::ssize(options_.block_plans)) {
    name_ = "cpu";
    notify_(
        fmt::format("{} cpu: no block passed its self-check on the engine; see `propane doctor`",
                    automatic_ ? "--device auto took" : "--device ane fell back to"));
  } else if (automatic_) {
    notify_("--device auto took ane");
  }
}

std::string Device::description() const {
  if (name_ == "cpu") {
    return fmt::format("cpu ({}, {} thread{})", name_of(options_.precision), thread_count(),
                       thread_count() == 1 ? "" : "s");
  }
  const bool stand_in = name_ == "ane" && engine::stand_in_path() != nullptr;
  return fmt::format("{} ({}{})", name_, stand_in ? "stand-in for " : "", options_.chip->name);
}

void Device::set_up(compiler::Goal goal, int64_t rows, int64_t seq, DType frozen_dtype) {
  options_.goal = goal;
  options_.rows = rows;
  options_.seq = seq;
  options_.frozen_dtype = frozen_dtype;
}

void Device::check_fit(const graph::Model& model, compiler::Goal goal, int64_t rows, int64_t seq,
                       DType frozen_dtype) {
  // No flag helps such a model, and compiling one of absurd depth would keep the user waiting.
  const double least = 2 * (static_cast<double>(total_elements(model.parameters())) +
                            static_cast<double>(total_elements(model.frozen())));
  if (const auto have = static_cast<double>(usable_memory_bytes()); least > have) {
    throw Error(
        "this model needs {:.1f} GB of memory for its weights alone, even frozen in 16 bits, and "
        "may have {:.1f}; try a smaller model",
        least / 1e9, have / 1e9);
  }
  set_up(goal, rows, seq, frozen_dtype);
  compiler::Options options = options_;
  if (name_ == "ane") options.plan = Plan::kHost;  // Where a block too large for the chip falls.
  runtime::compile_to_fit(model, options);
}

std::unique_ptr<runtime::Session> Device::open(const graph::Model& model,
                                               runtime::TensorSet& weights, compiler::Goal goal,
                                               int64_t rows, int64_t seq, const Frozen& frozen) {
  set_up(goal, rows, seq, frozen.dtype);
  if (name_ == "ane") check_engine(model);
  return std::make_unique<runtime::Session>(model, weights, options_, engine_.get(), frozen.read);
}

std::unique_ptr<runtime::Decoder> Device::open_decoder(const graph::Model& model,
                                                       const runtime::TensorSet& weights,
                                                       int64_t capacity, runtime::Sides sides,
                                                       const Frozen& frozen) {
  runtime::DecoderOptions options{.capacity = capacity,
                                  .sides = engine_ != nullptr ? sides : runtime::Sides{},
                                  .compiler = options_,
                                  .engine = engine_.get(),
                                  .notify = notify_};
  options.compiler.frozen_dtype = frozen.dtype;
  if (name_ == "ane") options.verdicts.emplace(runtime::VerdictCache::default_folder(), machine_);
  return std::make_unique<runtime::Decoder>(model, weights, options, frozen.read);
}

}  // namespace propane::api
