#include "commands/devices.h"

#include <algorithm>

#include "base/text_input.h"
#include "commands/model_source.h"
#include "data/corpus.h"
#include "data/token_file.h"
#include "generate/calibration.h"

namespace propane::commands {
namespace {

constexpr int64_t kFewestTokens = 64;
constexpr int64_t kMostTokens = generate::kCalibrationRows * generate::kCalibrationSeq;

void warn_of_chip(const target::Chip& chip, Quantize mode, const Notify& notify) {
  if (!chip.streams_int8) {
    notify(
        fmt::format("--quantize {}: {} widens int8 weights as it loads them, so they will be no "
                    "faster than fp16; that takes m2 or later",
                    name_of(mode), chip.name));
  }
  if (mode == Quantize::kW8A8 && !chip.doubles_int8) {
    notify(
        fmt::format("--quantize w8a8: {} multiplies int8 no faster than fp16, which takes m4 or "
                    "later; w8 is more accurate",
                    chip.name));
  }
}

}  // namespace

void check_int8_flags(Quantize mode, const std::filesystem::path& calibration, bool bake) {
  if (mode == Quantize::kNone && !calibration.empty())
    throw Error("--calibration: has no effect without --quantize; add --quantize w8 or w8a8");
  if (mode != Quantize::kNone && !bake)
    throw Error(
        "--no-bake: the engine takes int8 weights only baked in; leave out that or --quantize");
}

std::vector<int32_t> read_calibration(const std::filesystem::path& file,
                                      const std::function<const text::Tokenizer&()>& tokenizer,
                                      const ModelSource& source) {
  if (file.empty()) return {};
  const data::Tokens tokens = extension_of(file) == ".bin"
                                  ? data::read_token_file(file, source.config.vocab_size)
                                  : data::Tokens(tokenizer().encode(read_text(file)));
  if (tokens.size() < kFewestTokens) {
    throw Error("--calibration {}: has {} tokens; give at least {}, and {} if you can",
                file.string(), tokens.size(), kFewestTokens, kMostTokens);
  }
  // Only a little of a large file is used.
  const int64_t pieces = tokens.size() > kMostTokens ? generate::kCalibrationRows : 1;
  std::vector<int32_t> ids(std::min(tokens.size(), kMostTokens));
  const int64_t each = std::ssize(ids) / pieces;
  for (int64_t i = 0; i < pieces; ++i)
    tokens.copy(tokens.size() / pieces * i, std::span(ids).subspan(i * each, each));
  data::check_vocabulary({file.string(), tokens}, source.config.vocab_size);
  return ids;
}

Device open_device(const DeviceOptions& options, const Notify& notify) {
  check_int8_flags(options.quantize, options.calibration, options.bake);
  Device device(options, notify, "--device auto");
  if (!options.calibration.empty() && device.engine() == nullptr) {
    notify("--calibration has no effect on the CPU, whose int8 needs none");
  }
  return device;
}

quant::Int8 calibrate_int8(runtime::WeightStore& weights, Quantize mode,
                           const device::Target& target, std::span<const int32_t> tokens,
                           const Notify& notify) {
  if (mode == Quantize::kNone || !target.plan.on_engine) return {mode};
  warn_of_chip(*target.chip, mode, notify);
  notify(fmt::format("calibrating int8 on the CPU, with {}",
                     tokens.empty() ? "text that the model writes" : "the text of --calibration"));
  return generate::calibrate(weights, mode, target.plan, tokens, notify);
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
