#include "generate/calibration.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/rng.h"
#include "device/calibration.h"
#include "generate/decoder.h"
#include "generate/sampler.h"

namespace propane::generate {
namespace {

constexpr int64_t kWrittenRows = 4;

// Each row goes on from a random token. The seeds are fixed, so a model always gets the same
// widths.
std::vector<int32_t> write_rows(runtime::WeightStore& weights, int64_t seq) {
  Decoder decoder(weights, {.capacity = seq});
  Sampler sampler(1, 0);
  Rng rng(0);
  std::vector<int32_t> tokens;
  while (std::ssize(tokens) < kWrittenRows * seq) {
    decoder.reset();
    tokens.push_back(static_cast<int32_t>(rng.below(weights.model().vocabulary())));
    while (std::ssize(tokens) % seq != 0)
      tokens.push_back(sampler.pick(decoder.feed(std::span(tokens).last(1))));
  }
  return tokens;
}

// It picks an even number of rows, spread over the whole text.
std::vector<int32_t> pick_rows(std::span<const int32_t> tokens, int64_t seq) {
  const int64_t rows = std::min(std::ssize(tokens) / seq / 2 * 2, kCalibrationRows);
  std::vector<int32_t> picked;
  for (int64_t row = 0; row < rows; ++row) {
    std::ranges::copy(tokens.subspan(std::ssize(tokens) / rows * row, seq),
                      std::back_inserter(picked));
  }
  return picked;
}

// "mlp.c_proj in layers 1, 2; the classifier"
std::string list_names(const graph::Model& model, const quant::Int8& int8, Quantize mode) {
  std::map<std::string, std::vector<int>> layers_of;
  bool has_classifier = false;
  int layer = 0;
  for (const graph::Call& call : model.calls()) {
    for (const graph::Parameter& weight : call.weights) {
      if (!weight.frozen || int8.format_on_engine(weight).mode != mode) continue;
      if (weight.role == graph::Role::kProjection)
        layers_of[weight.module.substr(call.prefix.size() + 1)].push_back(layer);
      has_classifier |=
          weight.role == graph::Role::kTokenTable && call.role == graph::BlockRole::kHead;
    }
    if (call.role == graph::BlockRole::kLayer) ++layer;
  }
  std::vector<std::string> parts;
  parts.reserve(layers_of.size() + 1);
  for (const auto& [name, layers] : layers_of) {
    parts.push_back(fmt::format("{} in layer{} {}", name, layers.size() == 1 ? "" : "s",
                                fmt::join(layers, ", ")));
  }
  if (has_classifier) parts.emplace_back("the classifier");
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace

quant::Int8 calibrate(runtime::WeightStore& weights, Quantize mode, compiler::Plan plan,
                      std::span<const int32_t> tokens, const Notify& notify) {
  const graph::Model& model = weights.model();
  int64_t seq = std::min(model.most_positions().value_or(kCalibrationSeq), kCalibrationSeq);
  if (!tokens.empty()) seq = std::min<int64_t>(seq, std::ssize(tokens) / 2);
  const std::vector<int32_t> rows =
      tokens.empty() ? write_rows(weights, seq) : pick_rows(tokens, seq);
  quant::Int8 int8{mode, device::calibrate(weights, rows, seq, mode)};
  const std::string wide = list_names(model, int8, Quantize::kNone);
  for (auto& [projections, format] : int8.calibration) {
    // The other plans leave the classifier to the host.
    if (!plan.fused && projections[0].role == graph::Role::kTokenTable) format = {};
  }
  const quant::Share share = share_in_int8(int8.calibration);
  const bool narrows_inputs = mode == Quantize::kW8A8;
  notify(fmt::format(
      "int8 holds {:.0f}% of the projections' weights{}", 100 * share.weights,
      narrows_inputs ? fmt::format(", and {:.0f}% of their inputs", 100 * share.activations) : ""));
  if (!wide.empty()) notify("kept in fp16, for their outliers: " + wide);
  if (const std::string names = list_names(model, int8, Quantize::kW8);
      narrows_inputs && !names.empty()) {
    notify("inputs kept in fp16, for their outliers: " + names);
  }
  return int8;
}

}  // namespace propane::generate
