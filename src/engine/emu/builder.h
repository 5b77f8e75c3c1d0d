// The few operations that every MIL op is made of. Each adds steps to a plan.
#pragma once

#include <string>
#include <vector>

#include "engine/emu/kernels/copy.h"
#include "engine/emu/kernels/elementwise.h"
#include "engine/emu/kernels/reduce.h"
#include "engine/emu/plan.h"

namespace propane::engine::emu {

// A tensor is dense and row-major, whatever its dtype: see kernels/arithmetic.h.
struct Tensor {
  std::string dtype;
  Shape shape;
  Region region;
  bool is_constant = false;  // It depends on no input.

  [[nodiscard]] Tensor as(std::string new_dtype) const;
  [[nodiscard]] Tensor reshaped(Shape new_shape) const;
};

// Applies NumPy's rule. Throws Error.
Shape broadcast(const Shape& a, const Shape& b);

// These throw Error for a tensor that is empty or too large for memory, or that no surface holds.
void check_size(const Shape& shape);
void check_port(const TensorType& type);

// The callers check ranks, axes and dtypes. This throws Error for shapes that do not broadcast or
// multiply, and as check_size does.
class Builder {
 public:
  explicit Builder(Plan& plan) : plan_(plan) {}

  // Surfaces are numbered as in Frame.
  Tensor load(size_t surface, const TensorType& type);
  void store(const Tensor& x, size_t surface);
  Tensor constant(std::string dtype, const Shape& shape, std::vector<uint16_t> halves);
  Tensor scalar(double value);

  Tensor allocate(std::string dtype, const Shape& shape);
  // Fills part of `to`, which `allocate` gave.
  void scatter(const Tensor& x, Tensor& to, const View& view);
  Tensor gather(const Tensor& x, const Shape& shape, const View& view);
  Tensor broadcast_to(const Tensor& x, const Shape& shape);
  Tensor transpose(const Tensor& x, const std::vector<int64_t>& order);
  Tensor swap_axes(const Tensor& x, int a, int b);
  // `amounts` holds what goes before and after each axis in turn.
  Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, const Tensor& value);

  Tensor unary(Unary op, const Tensor& x);
  Tensor binary(Binary op, const Tensor& x, const Tensor& y);
  Tensor select(const Tensor& condition, const Tensor& a, const Tensor& b);
  // `axes` is sorted. The axes stay, with size 1.
  Tensor reduce(Reduction op, const Tensor& x, const std::vector<int64_t>& axes);
  Tensor softmax(const Tensor& x);  // It works on the last axis.
  // Multiplies [..., m, k] x [..., k, n], broadcasting the leading axes.
  Tensor matmul(const Tensor& x, const Tensor& y, bool truncates = false);

  [[nodiscard]] const Arithmetic& arithmetic() const { return plan_.arithmetic; }
  [[nodiscard]] uint64_t constant_bytes() const { return constant_bytes_; }

 private:
  void add_step(Tensor& out, const std::vector<Tensor>& in, bool can_leave_range, Kernel kernel);

  Plan& plan_;
  uint64_t constant_bytes_ = 0;
};

// Returns what one program may take, leaving room for its inputs and outputs.
uint64_t memory_limit_bytes();

}  // namespace propane::engine::emu
