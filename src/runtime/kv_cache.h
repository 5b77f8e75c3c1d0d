// What the later tokens of some sequences need of their earlier ones: keys and values, and the
// inputs of convolutions. The host and an engine both read it in place.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/buffer.h"
#include "engine/engine.h"
#include "kernels/matrix.h"

namespace propane::runtime {

// Says where a row's first token stands in a cache.
struct Place {
  static constexpr int kPadding = -1;  // Such a row continues no sequence.

  int sequence = 0;
  int64_t position = 0;
};

// A layer is [heads, sequences, slots, channels], which is how an engine's attention takes it.
class KvCache {
 public:
  // A layer as a matrix with a row for each head, sequence and slot, for as long as this lives.
  class Layer {
   public:
    Layer(const KvCache& cache, int index, engine::Access access);

    [[nodiscard]] const kernels::Matrix& matrix() const { return matrix_; }
    [[nodiscard]] kernels::Matrix slots(int64_t head, Place first, int64_t count) const;

   private:
    int64_t sequences_, capacity_;
    std::optional<engine::Mapping> mapping_;
    kernels::Matrix matrix_;
  };

  // `shapes` are from Schedule::caches. With an engine each layer is a surface, of fp16.
  KvCache(std::vector<Shape> shapes, int sequences, DType dtype, engine::Engine* engine);

  [[nodiscard]] int layers() const { return static_cast<int>(shapes_.size()); }
  [[nodiscard]] int sequences() const { return sequences_; }
  [[nodiscard]] int64_t capacity() const { return shapes_.front()[1]; }
  [[nodiscard]] engine::Surface& surface(int layer) const { return *surfaces_.at(layer); }

  [[nodiscard]] const Shape& shape(int layer) const { return shapes_[layer]; }  // Of one sequence.

  // A row of x is a token, from `place` on, and its channels fill the heads from `first_head` on.
  void append(int layer, Place place, const kernels::Matrix& x, int64_t first_head = 0);
  // Copies out what append() would take to fill every head.
  void read(int layer, Place place, const kernels::Matrix& x) const;
  // Copies so many slots of every layer to the same positions of `sequence`. `from` may be this.
  void copy(const KvCache& from, Place first, int64_t count, int sequence);
  // Zeroes so many slots of every layer.
  void clear(Place first, int64_t count);
  // Row r of q stands r slots after `place`, and its own key is in the cache already. With
  // `decodes`, q has one row.
  void attend(int layer, Place place, int64_t window, bool decodes, const kernels::Matrix& q,
              const kernels::Matrix& y) const;

 private:
  std::vector<Shape> shapes_;
  int sequences_;
  DType dtype_;
  std::vector<Buffer> buffers_;
  std::vector<std::unique_ptr<engine::Surface>> surfaces_;
};

}  // namespace propane::runtime
