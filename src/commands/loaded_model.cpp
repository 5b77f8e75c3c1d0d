#include "commands/loaded_model.h"

#include "base/error.h"
#include "commands/calibration.h"
#include "gpu/prefill.h"
#include "model/family.h"

namespace propane::commands {
namespace {

using generate::Side;

// Both phases share one cache, and so at most one engine.
DeviceOptions choose_device(const LoadOptions& options) {
  DeviceOptions device = options.device;
  const auto wants = [&](DeviceKind kind) {
    return options.prefill_device.value_or(options.device.kind) == kind ||
           options.decode_device.value_or(options.device.kind) == kind;
  };
  if (wants(DeviceKind::kAne) && wants(DeviceKind::kEmu)) {
    throw Error(
        "--prefill-device and --decode-device: ane and emu cannot share a cache; make them the "
        "same, or one of them cpu");
  }
  device.kind = DeviceKind::kCpu;
  for (const DeviceKind kind : {DeviceKind::kAuto, DeviceKind::kAne, DeviceKind::kEmu}) {
    if (wants(kind)) device.kind = kind;
  }
  // A token waits on its weights, so narrower arithmetic alone would gain nothing.
  device.precision = device.precision.value_or(Precision::kF32);
  return device;
}

// Where there is no engine, the error names the flag that asked for one.
Device open_for_phases(const LoadOptions& options, const Notify& notify) {
  // A missing GPU is found before any weights are fetched.
  if (options.prefill_device == DeviceKind::kGpu) gpu::open_device();
  try {
    return open_device(choose_device(options), notify);
  } catch (const Refusal& refusal) {
    if (options.device.kind == DeviceKind::kAne) throw;
    const Setting phase = options.prefill_device == DeviceKind::kAne ? Setting::kPrefillDevice
                                                                     : Setting::kDecodeDevice;
    throw Refusal(refusal.what(), {advise("give cpu"), advise("give emu to emulate an engine")},
                  Remedy{phase, "ane"});
  }
}

// Returns the phases that name an engine and, with `or_auto`, those that `auto` sends to the ANE.
generate::Sides on_engine(const LoadOptions& options, bool or_auto) {
  const bool emulated = choose_device(options).kind == DeviceKind::kEmu;
  const auto side = [&](std::optional<DeviceKind> asked) {
    const DeviceKind kind = asked.value_or(options.device.kind);
    const bool engine = kind == DeviceKind::kAuto
                            ? or_auto && !emulated
                            : kind == DeviceKind::kAne || kind == DeviceKind::kEmu;
    return engine ? Side::kEngine : Side::kHost;
  };
  return {side(options.prefill_device), side(options.decode_device)};
}

}  // namespace

LoadedModel::LoadedModel(const ModelSource& source, const LoadOptions& options, int64_t capacity,
                         int64_t seed, const Notify& notify, std::span<const int32_t> calibration,
                         int sequences)
    : device_(open_for_phases(options, notify)), weights_(source, seed, notify) {
  if (options.prefill_device == DeviceKind::kGpu)
    gpu_ = std::make_unique<gpu::Prefill>(weights_.store(),
                                          std::string(model::family_of(source.config).model_type));
  generate::DecoderOptions asked{.capacity = capacity,
                                 .sequences = sequences,
                                 .request = device_.request(compiler::Goal::kLogits),
                                 .target = device_.target(),
                                 .engine = device_.engine(),
                                 .gpu = gpu_.get(),
                                 .required = on_engine(options, false),
                                 .races = true,
                                 .notify = notify};
  if (asked.engine != nullptr) asked.sides = on_engine(options, true);
  if (asked.sides.uses(Side::kEngine)) {
    if (!asked.target.plan.fused) notify("generation has only the fused plan, whatever --plan is");
    asked.target.plan = compiler::Plan::kFused;
    asked.verdicts = device_.verdicts();
    asked.request.int8 = calibrate_int8(weights_.store(), options.device.quantize, asked.target,
                                        calibration, notify);
  }
  if (gpu_) asked.sides.prefill = Side::kGpu;
  decoder_ = std::make_unique<generate::Decoder>(weights_.store(), std::move(asked));
  source.warn_if_random(notify);
}

LoadedModel::~LoadedModel() = default;

void LoadedModel::check_devices(const LoadOptions& options) {
  open_for_phases(options, ignore_notice);
}

DeviceNames LoadedModel::devices() const {
  const auto name = [&](Side side) {
    return std::string(name_of(side == Side::kHost ? Backend::kCpu : device_.backend()));
  };
  return {gpu_ ? "gpu" : name(decoder_->sides().prefill), name(decoder_->sides().decode)};
}

}  // namespace propane::commands
