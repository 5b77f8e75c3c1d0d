// GEMM in fp32 or int16 arithmetic on operands of any float type.
#pragma once

#include "kernels/gemm.h"

namespace propane::kernels {

bool has_fast_int16();

// The plan gives the same bits with any number of threads.
std::shared_ptr<Gemm::Plan> plan_blocked(const Matrix& a, const Matrix& b, const Matrix& c,
                                         Gemm::Options options);

}  // namespace propane::kernels
