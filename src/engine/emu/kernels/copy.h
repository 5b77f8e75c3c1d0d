// Strided copies: every op that only moves elements is made of these.
#pragma once

#include <optional>

#include "engine/emu/kernels/walk.h"

namespace propane::engine::emu {

// Selects the elements of a tensor that a copy reads or writes.
struct View {
  int64_t offset = 0;
  Strides strides;
};

class Copy {
 public:
  Copy(const Shape& shape, const View& from, const View& to);
  void run(const float* from, float* to) const;

 private:
  // Matrices whose columns are contiguous in the source, and whose rows are in the target.
  struct Transposition {
    Walk matrices;
    Walk::Axis rows;
    Walk::Axis cols;
  };

  Walk walk_;
  int64_t from_offset_;
  int64_t to_offset_;
  std::optional<Transposition> transposition_;
};

}  // namespace propane::engine::emu
