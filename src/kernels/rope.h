// Rotary position embedding, pairing channel i of a head with channel i + head_dim / 2.
#pragma once

#include <span>
#include <vector>

#include "kernels/matrix.h"

namespace propane::kernels {

class RopeTable {
 public:
  // `frequencies` are radians a position, one for each pair.
  RopeTable(std::span<const float> frequencies, int64_t positions);

  // Row r stands at position first + r % seq.
  void rotate(const Matrix& x, const Matrix& y, int64_t seq, int64_t first, bool inverse) const;

 private:
  int64_t pairs_;
  std::vector<float> turns_;  // Each position has its cosines and then its sines.
};

}  // namespace propane::kernels
