// Muon's Newton-Schulz iteration.
#pragma once

#include <cstdint>
#include <span>

namespace propane::kernels {

// Takes the singular values of a matrix of so many rows to about 1, in place, and keeps its
// singular vectors. It follows torch.optim.Muon, but in fp32 where that rounds to bf16.
void orthogonalize(std::span<float> values, int64_t rows);

}  // namespace propane::kernels
