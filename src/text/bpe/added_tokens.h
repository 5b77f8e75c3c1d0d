// Finds added tokens in a text, which they divide before anything else does.
#pragma once

#include <bitset>
#include <optional>
#include <string_view>
#include <vector>

#include "text/bpe/pair_map.h"
#include "text/bpe/spec.h"

namespace propane::text {

class AddedTokenFinder {
 public:
  struct Match {
    size_t begin;  // The match includes any white space that the token swallows.
    size_t end;
    int32_t id;
  };

  // Looks for `token` under the spelling `text`.
  void add(const AddedToken& token, std::string_view text);

  // Returns the leftmost token at or after `from`, and the longest of those that start there.
  [[nodiscard]] std::optional<Match> find(std::string_view text, size_t from) const;

  // Tells whether a cut between these characters might change what is found, or what follows it.
  [[nodiscard]] bool depends_on(char32_t left, char32_t right) const;

 private:
  std::vector<AddedToken> tokens_;
  // A trie of bytes, whose root is node 0.
  PairMap children_;
  std::vector<int32_t> token_at_ = {-1};
  std::bitset<256> first_bytes_;
  PairMap neighbours_;  // The keys are pairs of characters.
};

}  // namespace propane::text
