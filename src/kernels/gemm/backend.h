// What a GEMM backend must give. The build takes one file of this folder.
#pragma once

#include "kernels/gemm.h"

namespace propane::kernels {

std::shared_ptr<Gemm::Plan> plan_in_backend(const Matrix& a, const Matrix& b, const Matrix& c,
                                            Gemm::Options options);

}  // namespace propane::kernels
