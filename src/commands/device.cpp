#include "commands/device.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"
#include "base/parallel.h"
#include "commands/quantize.h"
#include "compiler/baking.h"
#include "compiler/compile.h"
#include "data/windows.h"
#include "engine/ane/driver.h"
#include "engine/ane/machine.h"
#include "formats/base_model.h"
#include "kernels/gemm.h"
#include "runtime/fp16_check.h"
#include "runtime/memory_need.h"
#include "runtime/self_check.h"

namespace propane::commands {
namespace {

using compiler::Plan;

// Whose programs are not trusted until they pass the self-check.
bool is_driver(const std::string& name) { return name == "ane" || name == "stand-in"; }

// Short rows are joined, without their padding.
std::vector<int32_t> first_tokens(const data::Windows& data) {
  const int64_t most = std::min(data.seq(), runtime::Fp16Check::kMostTokens);
  std::vector<int32_t> tokens, row(data.seq()), targets(data.seq());
  for (int64_t i = 0; i < data.size() && std::ssize(tokens) < most; ++i) {
    const int64_t count = std::min(data.read(i, 0, row, targets), most - std::ssize(tokens));
    tokens.insert(tokens.end(), row.begin(), row.begin() + count);
  }
  return tokens;
}

}  // namespace

Device::Device(const DeviceOptions& options, const Notify& notify)
    : notify_(notify), automatic_(options.kind == DeviceKind::kAuto), may_bake_(options.bake) {
  check_int8_flags(options.quantize, options.calibration, options.bake);
  options_.baking.quantize = options.quantize;
  options_.chip = &target::find_chip(options.chip);
  options_.precision = options.precision.value_or(kernels::default_precision());
  options_.scaling = options.scaling;
  options_.recompute = options.recompute;
  if (options.kind == DeviceKind::kEmu) {
    name_ = "emu";
    engine_ = engine::make_emulator(*options_.chip, options.numerics);
  } else if (options.kind != DeviceKind::kCpu) {
    open_driver();
  }
  if (engine_ != nullptr) options_.plan = options.plan;
  if (!options.calibration.empty() && engine_ == nullptr)
    notify("--calibration has no effect on the CPU, whose int8 needs none");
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
  name_ = machine.stand_in ? "stand-in" : "ane";
  machine_ = fmt::format("{}, {}, {}, {}", machine.processor, machine.os_build, name_of(route),
                         machine.stand_in ? "stand-in" : "real");
}

void Device::choose_baking(const graph::Model& model) {
  compiler::Baking& baking = options_.baking;
  baking.on = false;
  if (engine_ == nullptr || !may_bake_) return;
  try {
    baking.on = compiler::choose_baking(model, options_).bakes;
  } catch (const Error&) {
    // A block that is too large for the chip is the self-check's to move.
    if (!is_driver(name_) || baking.quantize != Quantize::kNone) throw;
  }
  // A backward pass holds each weight a second time, transposed.
  if (baking.on && baking.quantize == Quantize::kNone) {
    baking.on = runtime::memory_need_bytes(model, compiler::compile(model, options_)) <=
                usable_memory_bytes();
  }
}

void Device::calibrate(const graph::Model& model, const runtime::TensorSet& weights,
                       const Frozen& frozen) {
  compiler::Baking& baking = options_.baking;
  if (baking.quantize == Quantize::kNone || !baking.calibration.empty()) return;
  baking.calibration =
      calibrate_for_engine(model, weights, frozen, calibration_tokens_, options_, notify_);
}

std::vector<compiler::Calibrated> Device::calibration() const {
  if (name_ == "cpu" || !options_.baking.on || !options_.baking.refused_blocks.empty()) return {};
  return options_.baking.calibration;
}

void Device::check_engine(const graph::Model& model) {
  const runtime::VerdictCache cache(runtime::VerdictCache::default_folder(), machine_);
  options_ = runtime::check_blocks(model, options_, *engine_, cache, notify_);
  // The layers are nearly all of the work, so without them it is a run on the CPU.
  const auto& calls = model.calls();
  if (std::all_of(calls.begin(), calls.end() - 1, [&](const graph::Call& call) {
        return options_.block_plans[call.block] == Plan::kHost;
      })) {
    leave_engine(model, "no layer passed its self-check on the engine (see `propane doctor`)");
  }
}

void Device::leave_engine(const graph::Model& model, const std::string& cause) {
  if (!automatic_) {
    throw Error("--device {}: {}; use --device cpu", is_driver(name_) ? "ane" : name_, cause);
  }
  name_ = "cpu";
  options_.block_plans.assign(model.blocks().size(), Plan::kHost);
  options_.baking.on = false;
  notify_("--device auto took cpu: " + cause);
}

std::string Device::description() const {
  if (name_ == "cpu") {
    return fmt::format("cpu ({}, {} thread{})", name_of(options_.precision), thread_count(),
                       thread_count() == 1 ? "" : "s");
  }
  if (name_ == "stand-in") return fmt::format("ane (stand-in for {})", options_.chip->name);
  return fmt::format("{} ({})", name_, options_.chip->name);
}

void Device::set_up(compiler::Goal goal, int64_t rows, int64_t seq, DType frozen_dtype) {
  if (goal == compiler::Goal::kGradients && options_.baking.quantize != Quantize::kNone) {
    throw Error(
        "--quantize: training needs fp16 or wider; leave it out, and give it to eval, "
        "generate or chat afterwards");
  }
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
  if (is_driver(name_)) options.plan = Plan::kHost;  // Where a block too large for the chip falls.
  options.baking.on = options.baking.quantize != Quantize::kNone;
  runtime::compile_to_fit(model, options, runtime::unspent_memory_bytes(), engine_.get());
}

std::unique_ptr<runtime::Session> Device::open(const graph::Model& model,
                                               runtime::TensorSet& weights, compiler::Goal goal,
                                               int64_t rows, int64_t seq, const Frozen& frozen,
                                               const data::Windows* data) {
  set_up(goal, rows, seq, frozen.dtype);
  choose_baking(model);
  if (options_.baking.on) calibrate(model, weights, frozen);
  std::optional<runtime::Fp16Check> check;
  if (name_ != "cpu" && data != nullptr) {
    check.emplace(model, weights, options_, frozen.read, first_tokens(*data));
  }
  std::unique_ptr<runtime::Session> session = load(model, weights, frozen);
  if (name_ == "cpu") return session;
  if (const std::string fault = check ? check->judge(*session) : ""; !fault.empty()) {
    session.reset();
    leave_engine(model, "the engine's fp16 cannot hold this model: " + fault);
    return load(model, weights, frozen);
  }
  if (automatic_) notify_("--device auto took " + description());
  return session;
}

std::unique_ptr<runtime::Session> Device::load(const graph::Model& model,
                                               runtime::TensorSet& weights, const Frozen& frozen) {
  for (;;) {
    if (is_driver(name_)) check_engine(model);
    try {
      return std::make_unique<runtime::Session>(model, weights, options_, engine_.get(),
                                                frozen.read);
    } catch (const DeviceError& error) {
      // The self-check loaded fewer baked programs than this does.
      if (!is_driver(name_) || !options_.baking.on) throw;
      notify_(fmt::format("the engine refused the baked weights: {}; trying them as fp16 inputs",
                          error.what()));
      options_.baking.on = false;
    }
  }
}

std::unique_ptr<runtime::Decoder> Device::open_decoder(const graph::Model& model,
                                                       const runtime::TensorSet& weights,
                                                       int64_t capacity, runtime::Sides sides,
                                                       runtime::Sides required,
                                                       const Frozen& frozen) {
  options_.baking.on = engine_ != nullptr && sides != runtime::Sides{} && may_bake_;
  if (options_.baking.on) calibrate(model, weights, frozen);
  runtime::DecoderOptions options{.capacity = capacity,
                                  .sides = engine_ != nullptr ? sides : runtime::Sides{},
                                  .compiler = options_,
                                  .engine = engine_.get(),
                                  .required = required,
                                  .notify = notify_};
  options.compiler.frozen_dtype = frozen.dtype;
  if (is_driver(name_)) {
    // The check runs the model's own weights, which fp16 may not hold, so a verdict is of those.
    options.verdicts.emplace(
        runtime::VerdictCache::default_folder(),
        fmt::format("{}, {}, {}", machine_, formats::fingerprint_base(model.frozen(), frozen.read),
                    propane::fingerprint(std::as_bytes(weights.all()))));
  } else if (options.sides != runtime::Sides{}) {
    options.verdicts.emplace("", "");  // The emulator is checked every time.
  }
  return std::make_unique<runtime::Decoder>(model, weights, options, frozen.read);
}

}  // namespace propane::commands
