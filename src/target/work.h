// Counting the arithmetic and the memory traffic of one evaluation of a program.
#pragma once

#include <string_view>

#include "mil/program.h"
#include "target/chip.h"

namespace propane::target {

// Each count has a rate of its own in the cost model.
struct Work {
  double fp16_flops = 0;
  double int8_flops = 0;
  double vector_elements = 0;    // Elementwise ops, reductions and transposes process these.
  double weight_bytes = 0;       // This counts constants.
  double slow_weight_bytes = 0;  // This counts constants of the sizes in rule R39.
  double surface_bytes = 0;  // This counts ports, input weights too, and whatever is read again.
};

// Throws as predict() does.
Work count_work(const mil::Function& function, const Chip& chip, std::string_view source_name);

}  // namespace propane::target
