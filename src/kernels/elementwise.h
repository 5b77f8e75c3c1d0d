// Kernels that treat each element alone. A result may take an input's place.
#pragma once

#include "kernels/matrix.h"

namespace propane::kernels {

// A `b` of one row stands for every row.
void add(const Matrix& a, const Matrix& b, const Matrix& sum);

void multiply(const Matrix& a, const Matrix& b, const Matrix& y);

// Unless it is `exact`, GELU has its tanh form.
void gelu(const Matrix& x, bool exact, const Matrix& y);
void gelu_grad(const Matrix& x, bool exact, const Matrix& dy, const Matrix& dx);

void relu_squared(const Matrix& x, const Matrix& y);
void relu_squared_grad(const Matrix& x, const Matrix& dy, const Matrix& dx);

// y = silu(gate) * up.
void swiglu(const Matrix& gate, const Matrix& up, const Matrix& y);
void swiglu_grad(const Matrix& gate, const Matrix& up, const Matrix& dy, const Matrix& d_gate,
                 const Matrix& d_up);

}  // namespace propane::kernels
