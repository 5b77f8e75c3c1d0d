// The cost model: a roofline that predicts how long one evaluation of a program takes.
#pragma once

#include <string_view>

#include "mil/program.h"
#include "target/chip.h"
#include "target/work.h"

namespace propane::target {

enum class Bound { kDispatch, kBandwidth, kCompute };

std::string_view name_of(Bound bound);

struct Cost {
  double predicted_ms = 0;         // It is dispatch_ms + max(bandwidth_ms, compute_ms).
  Bound bound = Bound::kDispatch;  // This names the largest of the three times.
  double dispatch_ms = 0;
  double bandwidth_ms = 0;
  double compute_ms = 0;
  double flops = 0;  // This counts matmuls and convolutions.
  double bytes = 0;  // This counts traffic to and from memory.
  Work work;
};

// Names the chip whose published timings stand for `chip`: itself, or else its nearest relative.
std::string_view timed_relative(const Chip& chip);

// Returns the rate of fp16 arithmetic that predictions use.
double peak_tflops(const Chip& chip);

// Predicts the main function on filled surfaces, and reads no weight file. Throws Error, starting
// "<source_name>:<line>:<column>: ", at an undefined name or a size that is "?".
Cost predict(const mil::Program& program, const Chip& chip,
             std::string_view source_name = "model.mil");

}  // namespace propane::target
