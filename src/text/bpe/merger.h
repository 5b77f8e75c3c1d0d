// Byte-pair encoding itself: from one word to its tokens.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "text/bpe/pair_map.h"
#include "text/bpe/piece_index.h"
#include "text/bpe/spec.h"
#include "text/bpe/traced_text.h"

namespace propane::text {

class Merger {
 public:
  struct Symbol {
    int32_t id;
    int32_t rank;  // This ranks the merge with the next symbol.
    size_t start;  // This is an offset into the word.
  };

  // `spec` must outlive it.
  explicit Merger(const BpeSpec& spec);

  // Adds the word's ids to `out`, and their offsets if it is traced. `symbols` is scratch memory.
  void encode(TracedView word, std::vector<Symbol>& symbols, Encoding& out) const;

  // Tells whether a word may be cut between these two characters and give the same ids.
  [[nodiscard]] bool separates(char32_t left, char32_t right) const;

  [[nodiscard]] std::optional<int32_t> find(std::string_view piece) const {
    return ids_.find(piece);
  }

 private:
  [[nodiscard]] int32_t id_of(char32_t character) const { return characters_.get(character, 0); }
  void encode_part(TracedView part, std::vector<Symbol>& symbols, Encoding& out) const;
  void spell(std::string_view part, std::vector<Symbol>& symbols) const;
  void merge_few(std::vector<Symbol>& symbols) const;
  void merge_many(std::vector<Symbol>& symbols) const;

  const BpeSpec& spec_;
  PieceIndex ids_;
  PairMap ranks_;
  PairMap characters_;
  std::array<int32_t, 256> byte_ids_{};  // A byte with no token has PairMap::kAbsent.
  bool has_all_bytes_ = false;
  PairMap joined_;  // These pairs of characters meet in some merge.
  bool can_separate_;
};

}  // namespace propane::text
