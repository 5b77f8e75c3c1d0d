// What a GEMM library must give. The build takes one file of this folder, which also defines
// has_fast_bf16().
#pragma once

#include "kernels/gemm.h"

namespace propane::kernels {

// The matrices are all fp32 unless has_fast_bf16().
std::shared_ptr<Gemm::Plan> plan_in_library(const Matrix& a, const Matrix& b, const Matrix& c,
                                            Gemm::Options options);

}  // namespace propane::kernels
