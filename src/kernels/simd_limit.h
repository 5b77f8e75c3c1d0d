// PROPANE_SIMD=avx2 holds an x86 CPU to AVX2, to show how an older one would fare.
#pragma once

namespace propane::kernels {

// Call it before any kernel runs. Throws Error at any other value.
void apply_simd_limit();

}  // namespace propane::kernels
