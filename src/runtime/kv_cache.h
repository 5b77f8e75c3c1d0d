// What a sequence's later tokens need of its earlier ones: keys and values, and the inputs of
// convolutions. The host and an engine both read it in place.
#pragma once

#include <memory>
#include <vector>

#include "base/buffer.h"
#include "engine/engine.h"
#include "kernels/matrix.h"

namespace propane::runtime {

class KvCache {
 public:
  // `shapes` are from Schedule::caches. With an engine each layer is a surface, of fp16.
  KvCache(std::vector<Shape> shapes, DType dtype, engine::Engine* engine);

  [[nodiscard]] int layers() const { return static_cast<int>(shapes_.size()); }
  [[nodiscard]] int64_t capacity() const { return shapes_.front()[1]; }
  [[nodiscard]] engine::Surface& surface(int layer) const { return *surfaces_.at(layer); }

  [[nodiscard]] const Shape& shape(int layer) const { return shapes_[layer]; }

  // This is the only way in. A row of x is a token, from `position` on, and its channels fill the
  // heads from `first_head` on.
  void append(int layer, int64_t position, const kernels::Matrix& x, int64_t first_head = 0);
  // Copies out what append() would take to fill every head.
  void read(int layer, int64_t position, const kernels::Matrix& x) const;
  // Row r of q stands at position + r, and its own key is in the cache already.
  void attend(int layer, int64_t position, int64_t window, const kernels::Matrix& q,
              const kernels::Matrix& y) const;

 private:
  class Layer;

  std::vector<Shape> shapes_;
  DType dtype_;
  std::vector<Buffer> buffers_;
  std::vector<std::unique_ptr<engine::Surface>> surfaces_;
};

}  // namespace propane::runtime
