// A matrix that may lie in a surface, which then stays locked for as long as this lives.
#pragma once

#include <optional>

#include "compiler/schedule.h"
#include "engine/engine.h"
#include "kernels/matrix.h"

namespace propane::runtime {

inline kernels::Matrix within(void* base, const compiler::View& view) {
  return {static_cast<std::byte*>(base) + view.offset * size_of(view.dtype), view.dtype, view.rows,
          view.cols, view.stride};
}

class Mapped {
 public:
  explicit Mapped(const kernels::Matrix& matrix) : matrix_(matrix) {}
  Mapped(engine::Surface& surface, engine::Access access, const compiler::View& view)
      : mapping_(std::in_place, surface, access), matrix_(within(mapping_->data(), view)) {}

  const kernels::Matrix& operator*() const { return matrix_; }
  const kernels::Matrix* operator->() const { return &matrix_; }

 private:
  std::optional<engine::Mapping> mapping_;
  kernels::Matrix matrix_;
};

}  // namespace propane::runtime
