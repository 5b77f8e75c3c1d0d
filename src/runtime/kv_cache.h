// The keys and values of a sequence, in memory that the host and an engine both read in place.
#pragma once

#include <memory>
#include <vector>

#include "base/buffer.h"
#include "engine/engine.h"
#include "kernels/matrix.h"

namespace propane::runtime {

class KvCache {
 public:
  // `shapes` are from compiler::cache_shapes. With an engine each layer is a surface, of fp16.
  KvCache(std::vector<Shape> shapes, DType dtype, engine::Engine* engine);
  static uint64_t size_bytes(const std::vector<Shape>& shapes, DType dtype);

  [[nodiscard]] int layers() const { return static_cast<int>(shapes_.size()); }
  [[nodiscard]] int64_t capacity() const { return shapes_.front()[1]; }
  [[nodiscard]] engine::Surface& surface(int layer) const { return *surfaces_.at(layer); }

  // The only way in. A row of k or v is a token, from `position` on.
  void append(int layer, int64_t position, const kernels::Matrix& k, const kernels::Matrix& v);

  // Row r of q stands at position + r, and its own key is in the cache already.
  void attend(int layer, int64_t position, const kernels::Matrix& q,
              const kernels::Matrix& y) const;
  // The keys and values of some tokens, head by head.
  [[nodiscard]] std::vector<float> read(int layer, int64_t position, int64_t tokens) const;

 private:
  class Layer;

  std::vector<Shape> shapes_;
  DType dtype_;
  std::vector<Buffer> buffers_;
  std::vector<std::unique_ptr<engine::Surface>> surfaces_;
};

}  // namespace propane::runtime
