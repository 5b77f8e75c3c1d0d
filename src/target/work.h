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
  double vector_elements = 0;    // Through elementwise ops, reductions and transposes.
  double weight_bytes = 0;       // Constants.
  double slow_weight_bytes = 0;  // Constants of the sizes in rule R39.
  double surface_bytes = 0;      // Inputs, outputs, and whatever is read again; input weights too.
};

// Throws as predict() does.
Work count_work(const mil::Function& function, const Chip& chip, std::string_view source_name);

}  // namespace propane::target
