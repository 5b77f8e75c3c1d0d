// From text to ids on one thread: added tokens, normalizers, splitters, merges.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/bpe/added_tokens.h"
#include "text/bpe/merger.h"
#include "text/bpe/pattern.h"
#include "text/bpe/spec.h"

namespace propane::text {

class Pipeline {
 public:
  // `spec` must outlive it. Throws Error, naming `source`.
  Pipeline(const BpeSpec& spec, const std::string& source);

  // With `is_rest`, the text follows a cut.
  [[nodiscard]] Encoding encode(TracedView text, bool is_rest) const;

  // See Tokenizer::next_cut.
  [[nodiscard]] size_t next_cut(std::string_view text, size_t from) const;

  [[nodiscard]] const Merger& merger() const { return merger_; }

 private:
  // Says what lies to the left of a piece of text, which decides its prefixes.
  enum class Left { kNothing, kBoundary, kSamePiece };
  struct Output {
    Encoding encoding;
    std::vector<Merger::Symbol> scratch;
  };

  template <class Between>
  static void around_added(const AddedTokenFinder& finder, TracedView text, Left left, Output& out,
                           const Between& between);
  void split(size_t step, TracedView piece, Left left, Output& out) const;
  [[nodiscard]] bool can_cut(std::string_view left, std::string_view right) const;

  const BpeSpec& spec_;
  Merger merger_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
  std::vector<std::optional<Pattern>> patterns_;  // Each splitter has one.
  std::optional<Pattern> word_ends_;              // It is absent if no cut is known to be safe.
  bool splits_words_ = false;                     // The splitters cut at every word end.
};

}  // namespace propane::text
