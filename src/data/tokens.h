// A long run of token ids, in memory or in a mapped file. Copies share the ids.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/buffer.h"

namespace propane::data {

class Tokens {
 public:
  Tokens() = default;
  explicit Tokens(std::vector<int32_t> ids);
  // `ids` are aligned little-endian ids of 2 or 4 bytes, which `owner` keeps alive.
  Tokens(std::shared_ptr<const void> owner, Bytes ids, size_t id_bytes)
      : owner_(std::move(owner)), ids_(ids), id_bytes_(id_bytes) {}

  [[nodiscard]] int64_t size() const { return static_cast<int64_t>(ids_.size() / id_bytes_); }
  [[nodiscard]] Tokens slice(int64_t first, int64_t count) const;
  void copy(int64_t first, std::span<int32_t> to) const;

  // Calls visit(index of the first, ids) for one piece after another.
  template <class Visit>
  void for_each_piece(const Visit& visit) const {
    std::vector<int32_t> piece;
    for (int64_t first = 0; first < size(); first += std::ssize(piece)) {
      piece.resize(std::min<int64_t>(size() - first, 1 << 16));
      copy(first, piece);
      visit(first, std::span<const int32_t>(piece));
    }
  }

 private:
  std::shared_ptr<const void> owner_;
  Bytes ids_;
  size_t id_bytes_ = sizeof(int32_t);
};

// The ids are hashed as int32, whichever way they are stored.
std::string fingerprint(const Tokens& tokens);

}  // namespace propane::data
