#include "runtime/kv_cache.h"

#include <utility>

#include "base/error.h"
#include "kernels/cached_attention.h"
#include "kernels/convert.h"

namespace propane::runtime {

using engine::Access;
using kernels::Matrix;

namespace {

engine::TensorType type_of(const Shape& shape, int sequences) {
  return {"fp16", {1, shape[0] * sequences, shape[1], shape[2]}};
}

}  // namespace

KvCache::Layer::Layer(const KvCache& cache, int index, Access access)
    : sequences_(cache.sequences_), capacity_(cache.capacity()) {
  const Shape& shape = cache.shapes_[index];
  matrix_ = {nullptr, cache.dtype_, sequences_ * shape.rows(), shape.cols(), shape.cols()};
  if (cache.surfaces_.empty()) {
    matrix_.data = cache.buffers_[index].data();
  } else {
    matrix_.data = mapping_.emplace(cache.surface(index), access).data();
    matrix_.stride = static_cast<int64_t>(type_of(shape, 1).row_bytes() / size_of(DType::kF16));
  }
}

Matrix KvCache::Layer::slots(int64_t head, Place first, int64_t count) const {
  PROPANE_CHECK(first.position + count <= capacity_ && first.sequence < sequences_,
                "{} slots after {}, of {}", count, first.position, capacity_);
  return matrix_.row_range((head * sequences_ + first.sequence) * capacity_ + first.position,
                           count);
}

KvCache::KvCache(std::vector<Shape> shapes, int sequences, DType dtype, engine::Engine* engine)
    : shapes_(std::move(shapes)),
      sequences_(sequences),
      dtype_(engine != nullptr ? DType::kF16 : dtype) {
  for (const Shape& shape : shapes_) {
    if (engine != nullptr) {
      surfaces_.push_back(engine->allocate(type_of(shape, sequences)));
    } else {
      buffers_.emplace_back(sequences * shape.elements() * size_of(dtype_));
    }
  }
}

void KvCache::append(int layer, Place place, const Matrix& x, int64_t first_head) {
  const Layer mapped(*this, layer, Access::kWrite);
  const int64_t dim = mapped.matrix().cols;
  for (int64_t head = 0; head < x.cols / dim; ++head) {
    kernels::convert(x.col_range(head * dim, dim), mapped.slots(first_head + head, place, x.rows));
  }
}

void KvCache::read(int layer, Place place, const Matrix& x) const {
  const Layer mapped(*this, layer, Access::kRead);
  const int64_t dim = mapped.matrix().cols;
  for (int64_t head = 0; head < x.cols / dim; ++head) {
    kernels::convert(mapped.slots(head, place, x.rows), x.col_range(head * dim, dim));
  }
}

void KvCache::copy(const KvCache& from, Place first, int64_t count, int sequence) {
  for (int layer = 0; count > 0 && layer < layers(); ++layer) {
    const Layer to(*this, layer, Access::kWrite);
    std::optional<Layer> other;  // A surface is locked only once.
    const Layer& source = &from == this ? to : other.emplace(from, layer, Access::kRead);
    for (int64_t head = 0; head < shapes_[layer][0]; ++head) {
      kernels::convert(source.slots(head, first, count),
                       to.slots(head, {sequence, first.position}, count));
    }
  }
}

void KvCache::clear(Place first, int64_t count) {
  for (int layer = 0; layer < layers(); ++layer) {
    const Layer mapped(*this, layer, Access::kWrite);
    for (int64_t head = 0; head < shapes_[layer][0]; ++head)
      kernels::fill_zero(mapped.slots(head, first, count));
  }
}

void KvCache::attend(int layer, Place place, int64_t window, bool decodes, const Matrix& q,
                     const Matrix& y) const {
  const Layer mapped(*this, layer, Access::kRead);
  // To the kernel, the other sequences are only more slots between this one's heads.
  const Matrix own = mapped.matrix().row_range(place.sequence * capacity(), mapped.matrix().rows);
  const auto kernel = decodes ? kernels::decode_attention : kernels::cached_attention;
  kernel(q, own, sequences_ * capacity(), place.position, window, y);
}

}  // namespace propane::runtime
