// Matrix multiplication.
#pragma once

#include "base/precision.h"
#include "kernels/matrix.h"

namespace propane::kernels {

// Picks int16 if this CPU multiplies it faster than fp32. bf16 would lose too much of a gradient.
Precision default_precision();

struct GemmOptions {
  bool transpose_a = false;  // a is stored [k, m].
  bool transpose_b = false;  // b is stored [n, k].
  bool accumulate = false;
  // a and b may be rounded to int16, to about 2e-4 of a typical element: see int16-inl.h.
  bool int16 = false;
};

// c = a b or c += a b, on all cores, with fp32 sums. Either a and c are fp32 and b is of any float
// type, or a and b are bf16 and c is bf16 or fp32. Do not call it from inside parallel_for.
void gemm(const Matrix& a, const Matrix& b, const Matrix& c, GemmOptions options = {});

}  // namespace propane::kernels
