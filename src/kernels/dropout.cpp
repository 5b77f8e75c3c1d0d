#include "kernels/dropout.h"

#include "base/rng.h"
#include "kernels/rows.h"
#include "kernels/scratch.h"

namespace propane::kernels {

void dropout_mask(uint64_t seed, float rate, const int32_t* ids, const int32_t* positions,
                  const Matrix& mask) {
  thread_local Scratch scratch;
  auto* const keys = scratch.get<uint64_t>(2 * mask.rows + 1);
  // Sequences that begin alike are packed depth first, so a token follows the latest one that has
  // the position before its own.
  uint64_t* const before = keys + mask.rows;
  before[0] = seed;
  for (int64_t r = 0; r < mask.rows; ++r) {
    keys[r] = before[positions[r] + 1] = Rng(before[positions[r]], ids[r]).next();
  }
  const auto least = static_cast<uint64_t>(double{rate} * 0x1p64);
  const float kept = 1 / (1 - rate);
  for_each_row(mask, [&](int64_t r) {
    Rng rng(keys[r]);
    auto* const row = static_cast<float*>(mask.at(r));
    for (int64_t c = 0; c < mask.cols; ++c) row[c] = kept * static_cast<float>(rng.next() >= least);
  });
}

}  // namespace propane::kernels
