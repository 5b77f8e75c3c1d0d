// Which frozen weights become int8, and in what form, on the host and on the engine.
#pragma once

#include <vector>

#include "base/dtype.h"
#include "base/quantize.h"
#include "graph/parameter.h"

namespace propane::quant {

// The engine's int8 has a scale for each row of a matrix.
struct EngineFormat {
  Quantize mode = Quantize::kNone;
  std::vector<float> ranges;    // Under kW8A8, each input is measured against one of these.
  std::vector<float> feedback;  // GPTQ's error feedback. With none, weights round to the nearest.
  bool operator==(const EngineFormat&) const = default;
};

// Calibration chooses this for one projection, or for several that read the same input.
struct Calibrated {
  std::vector<graph::Parameter> weights;
  EngineFormat format;
};

struct Int8 {
  Quantize mode = Quantize::kNone;
  std::vector<Calibrated> calibration;  // They are in running order.

  // A weight that was not calibrated keeps its inputs in fp16.
  [[nodiscard]] EngineFormat format_on_engine(const graph::Parameter& weight) const;
  // The host's int8 has a scale for each block of a row, and needs no calibration. The matrix would
  // otherwise be `wide`.
  [[nodiscard]] DType dtype_on_host(const graph::Parameter& weight, DType wide) const;
};

// The shares, from 0 to 1, of the projections' weights and inputs that are in int8.
struct Share {
  double weights = 0;
  double activations = 0;
};
Share share_in_int8(const std::vector<Calibrated>& calibration);

}  // namespace propane::quant
