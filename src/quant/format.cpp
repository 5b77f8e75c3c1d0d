#include "quant/format.h"

#include <algorithm>

namespace propane::quant {

EngineFormat Int8::format_on_engine(const graph::Parameter& weight) const {
  if (mode == Quantize::kNone) return {};
  for (const auto& [weights, format] : calibration) {
    if (std::ranges::count(weights, weight.name, &graph::Parameter::name) > 0) return format;
  }
  return {Quantize::kW8};
}

DType Int8::dtype_on_host(const graph::Parameter& weight, DType wide) const {
  if (mode == Quantize::kNone) return wide;
  if (!weight.has_outliers) return DType::kInt8Blocks;
  return wide == DType::kF32 ? DType::kF16 : wide;
}

Share share_in_int8(const std::vector<Calibrated>& calibration) {
  if (calibration.empty()) return {};
  Share all, narrow;
  for (const auto& [weights, format] : calibration) {
    const auto elements = static_cast<double>(weights.back().end() - weights.front().offset);
    const auto inputs = static_cast<double>(weights.front().shape.cols());
    all = {all.weights + elements, all.activations + inputs};
    if (format.mode != Quantize::kNone) narrow.weights += elements;
    if (format.mode == Quantize::kW8A8) narrow.activations += inputs;
  }
  return {narrow.weights / all.weights, narrow.activations / all.activations};
}

}  // namespace propane::quant
