// Finds a piece's id by its text. Loading a large vocabulary is mostly this look-up.
#pragma once

#include <xxhash.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/bpe/pair_map.h"

namespace propane::text {

class PieceIndex {
 public:
  // `pieces`, by id, must outlive it. Empty ones are left out.
  explicit PieceIndex(std::span<const std::string> pieces) : pieces_(pieces), ids_(pieces.size()) {
    for (int32_t id = 0; id < std::ssize(pieces); ++id) {
      if (pieces[id].empty()) continue;
      const uint64_t key = key_of(pieces[id]).first;
      ids_.set(key >> 32, key, id);
      ++size_;
    }
  }

  [[nodiscard]] std::optional<int32_t> find(std::string_view piece) const {
    const int32_t id = key_of(piece).second;
    return id != PairMap::kAbsent ? std::optional(id) : std::nullopt;
  }
  [[nodiscard]] int32_t size() const { return size_; }

 private:
  // Returns the piece's hash, or the next that no other piece has taken, and the id under that key.
  [[nodiscard]] std::pair<uint64_t, int32_t> key_of(std::string_view piece) const {
    for (uint64_t key = XXH3_64bits(piece.data(), piece.size());; ++key) {
      const int32_t id = ids_.get(key >> 32, key);
      if (id == PairMap::kAbsent || pieces_[id] == piece) return {key, id};
    }
  }

  std::span<const std::string> pieces_;
  PairMap ids_;
  int32_t size_ = 0;
};

}  // namespace propane::text
