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

  void rotate(const Matrix& x, const int32_t* positions, bool inverse, const Matrix& y) const;

 private:
  int64_t pairs_;
  std::vector<float> turns_;  // Each position has its cosines and then its sines.
};

}  // namespace propane::kernels
