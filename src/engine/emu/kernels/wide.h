// Matrix multiplication with fp32 sums, in place of the engine's accumulator.
#pragma once

#include <optional>

#include "engine/emu/kernels/mac.h"
#include "kernels/gemm.h"

namespace propane::engine::emu {

class WideMatmul {
 public:
  explicit WideMatmul(const Product& shape);
  // Rounds the results to fp16.
  void run(const Arithmetic& arithmetic, const float* a, const float* b, float* c) const;

 private:
  Product shape_;
  int64_t first_depth_;
  kernels::Gemm first_;
  std::optional<kernels::Gemm> rest_;
};

}  // namespace propane::engine::emu
