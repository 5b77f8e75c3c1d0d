// Kernels that treat each element alone. All their matrices have one size.
#pragma once

#include "kernels/matrix.h"

namespace propane::kernels {

void add(const Matrix& a, const Matrix& b, const Matrix& sum);

// y = silu(gate) * up.
void swiglu(const Matrix& gate, const Matrix& up, const Matrix& y);
void swiglu_grad(const Matrix& gate, const Matrix& up, const Matrix& dy, const Matrix& d_gate,
                 const Matrix& d_up);

}  // namespace propane::kernels
