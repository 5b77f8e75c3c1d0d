#include "runtime/kv_cache.h"

#include <optional>
#include <utility>

#include "base/error.h"
#include "kernels/cached_attention.h"
#include "kernels/convert.h"

namespace propane::runtime {

using engine::Access;
using kernels::Matrix;

namespace {

engine::TensorType type_of(const Shape& shape) {
  return {"fp16", {1, shape[0], shape[1], shape[2]}};
}

}  // namespace

// A layer as a matrix with a row for each head and slot, for as long as this lives.
class KvCache::Layer {
 public:
  Layer(const KvCache& cache, int index, Access access) : capacity_(cache.capacity()) {
    const Shape& shape = cache.shapes_[index];
    matrix_ = {nullptr, cache.dtype_, shape.rows(), shape.cols(), shape.cols()};
    if (cache.surfaces_.empty()) {
      matrix_.data = cache.buffers_[index].data();
    } else {
      matrix_.data = mapping_.emplace(cache.surface(index), access).data();
      matrix_.stride = static_cast<int64_t>(type_of(shape).row_bytes() / size_of(DType::kF16));
    }
  }

  [[nodiscard]] const Matrix& matrix() const { return matrix_; }
  [[nodiscard]] Matrix slots(int64_t head, int64_t first, int64_t count) const {
    PROPANE_CHECK(first + count <= capacity_, "{} slots after {}, of {}", count, first, capacity_);
    return matrix_.row_range(head * capacity_ + first, count);
  }

 private:
  int64_t capacity_;
  std::optional<engine::Mapping> mapping_;
  Matrix matrix_;
};

KvCache::KvCache(std::vector<Shape> shapes, DType dtype, engine::Engine* engine)
    : shapes_(std::move(shapes)), dtype_(engine != nullptr ? DType::kF16 : dtype) {
  for (const Shape& shape : shapes_) {
    if (engine != nullptr) {
      surfaces_.push_back(engine->allocate(type_of(shape)));
    } else {
      buffers_.emplace_back(shape.elements() * size_of(dtype_));
    }
  }
}

void KvCache::append(int layer, int64_t position, const Matrix& x, int64_t first_head) {
  const Layer mapped(*this, layer, Access::kWrite);
  const int64_t dim = mapped.matrix().cols;
  for (int64_t head = 0; head < x.cols / dim; ++head) {
    kernels::convert(x.col_range(head * dim, dim),
                     mapped.slots(first_head + head, position, x.rows));
  }
}

void KvCache::read(int layer, int64_t position, const Matrix& x) const {
  const Layer mapped(*this, layer, Access::kRead);
  const int64_t dim = mapped.matrix().cols;
  for (int64_t head = 0; head < x.cols / dim; ++head) {
    kernels::convert(mapped.slots(head, position, x.rows), x.col_range(head * dim, dim));
  }
}

void KvCache::attend(int layer, int64_t position, int64_t window, const Matrix& q,
                     const Matrix& y) const {
  const Layer mapped(*this, layer, Access::kRead);
  kernels::cached_attention(q, mapped.matrix(), capacity(), position, window, y);
}

}  // namespace propane::runtime
