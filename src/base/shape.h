// The sizes of a tensor's axes, outermost first.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace propane {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) : dims_(dims) {}
  explicit Shape(std::vector<int64_t> dims) : dims_(std::move(dims)) {}

  [[nodiscard]] int rank() const { return static_cast<int>(dims_.size()); }
  [[nodiscard]] const std::vector<int64_t>& dims() const { return dims_; }
  // A negative axis counts from the end.
  int64_t operator[](int axis) const { return dims_[index_of(axis)]; }
  [[nodiscard]] Shape with(int axis, int64_t size) const;

  // Saturates at INT64_MAX, so a size read from a file can be compared with a limit.
  [[nodiscard]] int64_t elements() const;
  // These view the tensor as a matrix: the last axis gives the columns, and the others the rows.
  [[nodiscard]] int64_t cols() const { return dims_.empty() ? 1 : dims_.back(); }
  [[nodiscard]] int64_t rows() const;

  [[nodiscard]] std::string str() const;  // "[2, 3]"
  bool operator==(const Shape&) const = default;

 private:
  [[nodiscard]] size_t index_of(int axis) const;

  std::vector<int64_t> dims_;
};

}  // namespace propane
