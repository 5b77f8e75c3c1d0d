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
  [[nodiscard]] int64_t heads() const { return matrix_.rows / capacity_; }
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
      buffers_.emplace_back(size_bytes({shape}, dtype_));
    }
  }
}

uint64_t KvCache::size_bytes(const std::vector<Shape>& shapes, DType dtype) {
  uint64_t total = 0;
  for (const Shape& shape : shapes) total += shape.elements() * size_of(dtype);
  return total;
}

void KvCache::append(int layer, int64_t position, const Matrix& k, const Matrix& v) {
  const Layer opened(*this, layer, Access::kWrite);
  const int64_t key_heads = opened.heads() / 2, dim = opened.matrix().cols;
  for (int64_t head = 0; head < opened.heads(); ++head) {
    const Matrix to = opened.slots(head, position, k.rows);
    kernels::convert((head < key_heads ? k : v).col_range(head % key_heads * dim, dim), to);
  }
}

void KvCache::attend(int layer, int64_t position, const Matrix& q, const Matrix& y) const {
  const Layer opened(*this, layer, Access::kRead);
  kernels::cached_attention(q, opened.matrix(), capacity(), position, y);
}

std::vector<float> KvCache::read(int layer, int64_t position, int64_t tokens) const {
  const Layer opened(*this, layer, Access::kRead);
  std::vector<float> values(opened.heads() * tokens * opened.matrix().cols);
  const Matrix all = Matrix::of(values, opened.heads() * tokens);
  for (int64_t head = 0; head < opened.heads(); ++head) {
    kernels::convert(opened.slots(head, position, tokens), all.row_range(head * tokens, tokens));
  }
  return values;
}

}  // namespace propane::runtime
