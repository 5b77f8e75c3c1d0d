// Matrix multiplication on the engine's accumulator, which has 32 bits, 16 of them fraction:
//
// 1. A product is dropped if its operands' exponents sum to less than -16. A denormal's is -14.
// 2. Otherwise it is rounded to a multiple of 2^-16, ties away from zero.
// 3. With four lanes, each aligned four are added left to right, and each of those additions loses
//    an operand whose exponent is 12 or more below the other's.
// 4. The terms are added in order, exactly, and the total is rounded to fp16.
// 5. If a product, a partial sum or the result reaches 2^15, the result is zero or the infinity of
//    the first such value's sign.
//
// Wide sums are fp32 sums in the same order. They do not use kernels::gemm, whose order of summing
// changes with the number of threads.
#pragma once

#include <cstdint>

#include "engine/emu/kernels/arithmetic.h"

namespace propane::engine::emu {

// Dense [batch, m, k] x [batch, k, n] -> [batch, m, n].
struct Product {
  int64_t batch;
  int64_t m;
  int64_t k;
  int64_t n;
  bool truncates = false;  // Step 4 rounds toward zero.

  [[nodiscard]] double flops() const {
    return 2 * static_cast<double>(batch * m * n) * static_cast<double>(k);
  }
};

// a and b hold fp16 numbers, and no NaN.
void multiply_accumulate(const Arithmetic& arithmetic, const Product& shape, const float* a,
                         const float* b, float* c);

}  // namespace propane::engine::emu
