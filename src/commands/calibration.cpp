#include "commands/calibration.h"

#include <algorithm>

#include "data/corpus.h"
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

std::vector<int32_t> read_calibration(const std::filesystem::path& file,
                                      const std::function<const text::Tokenizer&()>& tokenizer,
                                      const ModelSource& source) {
  if (file.empty()) return {};
  const data::Tokens tokens = data::read_tokens(file, tokenizer, source.config.vocab_size);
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

quant::Int8 calibrate_int8(runtime::WeightStore& weights, Quantize mode,
                           const device::Target& target, std::span<const int32_t> tokens,
                           const Notify& notify) {
  if (mode == Quantize::kNone || !target.plan.on_engine) return {mode};
  warn_of_chip(*target.chip, mode, notify);
  notify(fmt::format("calibrating int8 on the CPU, with {}",
                     tokens.empty() ? "text that the model writes" : "the text of --calibration"));
  return generate::calibrate(weights, mode, target.plan, tokens, notify);
}

}  // namespace propane::commands
