#include "text/bpe/pipeline.h"

#include <algorithm>

#include "text/bpe/known_patterns.h"
#include "text/bpe/normalizer.h"
#include "text/utf8.h"

namespace propane::text {
namespace {

// A word end is a letter or digit, then a blank or punctuation. No known pattern matches across
// such a pair or looks behind. Nothing composes across it, nor does the letter compose with the one
// before it, once Hangul's letters and the higher planes are left out.
constexpr std::string_view kWordEnd =
    R"((?![\x{1100}-\x{11FF}\x{10000}-\x{10FFFF}])[\p{L}\p{Nd}](?=[ \t\n\p{P}]))";

bool is_word_pattern(const Splitter& splitter) {
  return splitter.pattern == kGpt2Pattern || splitter.pattern == kLlama3Pattern ||
         splitter.pattern == kQwenPattern;
}

// Tells whether the two characters at a word end are enough to tell that a cut there is safe.
bool allows_cuts(const BpeSpec& spec) {
  const bool by_words = std::any_of(spec.splitters.begin(), spec.splitters.end(), is_word_pattern);
  for (const Normalizer& step : spec.normalizers) {
    if (step.kind == Normalizer::kReplace && (step.from != " " || step.to != "\u2581"))
      return false;
  }
  for (const Splitter& splitter : spec.splitters) {
    // A later step would put a prefix on the piece after the cut if an earlier one split there.
    if (splitter.prefix != Splitter::kNever && &splitter != spec.splitters.data()) return false;
    if (splitter.space != " " && (by_words || splitter.space != "\u2581")) return false;
    if (!splitter.pattern.empty() && !is_word_pattern(splitter) &&
        splitter.pattern != kDigitPattern && splitter.pattern != kNumberPattern) {
      return false;
    }
  }
  return by_words || !(spec.ignore_merges || spec.byte_level);
}

}  // namespace

Pipeline::Pipeline(const BpeSpec& spec, const std::string& source) : spec_(spec), merger_(spec) {
  for (const AddedToken& token : spec.added) {
    if (token.normalized) {
      const TracedText spelling = normalize(spec.normalizers, {token.text}, false);
      normalized_tokens_.add(token, spelling.view().text);
    } else {
      raw_tokens_.add(token, token.text);
    }
  }
  for (const Splitter& splitter : spec.splitters) {
    patterns_.emplace_back();
    if (!splitter.pattern.empty()) patterns_.back().emplace(splitter.pattern, source);
    splits_words_ |= is_word_pattern(splitter);
  }
  if (allows_cuts(spec)) word_ends_.emplace(kWordEnd, source);
}

// Calls between(piece, what is to its left) for the text between the tokens that `finder` finds.
template <class Between>
void Pipeline::around_added(const AddedTokenFinder& finder, TracedView text, Left left, Output& out,
                            const Between& between) {
  size_t done = 0;
  while (const auto match = finder.find(text.text, done)) {
    if (match->begin > done) between(text.slice(done, match->begin), left);
    out.encoding.ids.push_back(match->id);
    if (text.origins != nullptr) out.encoding.offsets.push_back(text.origins[match->begin]);
    done = match->end;
    left = Left::kBoundary;
  }
  if (done < text.text.size()) between(text.slice(done, text.text.size()), left);
}

Encoding Pipeline::encode(TracedView text, bool is_rest) const {
  Output out;
  const Left start = is_rest ? Left::kSamePiece : Left::kNothing;
  around_added(raw_tokens_, text, start, out, [&](TracedView raw, Left left_of_raw) {
    const TracedText normal = normalize(spec_.normalizers, raw, left_of_raw == Left::kSamePiece);
    around_added(normalized_tokens_, normal.view(), left_of_raw, out,
                 [&](TracedView piece, Left left) { split(0, piece, left, out); });
  });
  return std::move(out.encoding);
}

void Pipeline::split(size_t step, TracedView piece, Left left, Output& out) const {
  if (step == spec_.splitters.size()) {
    merger_.encode(piece, out.scratch, out.encoding);
    return;
  }
  const Splitter& splitter = spec_.splitters[step];
  const bool takes_prefix =
      (splitter.prefix == Splitter::kEveryPiece && left != Left::kSamePiece) ||
      (splitter.prefix == Splitter::kFirstPiece && left == Left::kNothing);
  TracedText rewritten(piece);
  if (takes_prefix || splitter.space != " ") {
    if (takes_prefix && !piece.text.starts_with(' ') && !piece.text.starts_with(splitter.space)) {
      rewritten.put(splitter.space, 0);
    }
    rewritten.keep_replacing(" ", splitter.space);
    piece = rewritten.view();
  }

  const std::string_view text = piece.text;
  size_t done = 0;
  const auto end_at = [&](size_t end) {
    if (end <= done) return;
    split(step + 1, piece.slice(done, end), done == 0 ? left : Left::kBoundary, out);
    done = end;
  };
  for (size_t from = 0; patterns_[step] && from < text.size();) {
    const auto match = patterns_[step]->find(text, from);
    if (!match || match->begin == text.size()) break;
    end_at(match->begin);
    end_at(match->end);
    from = match->end;
    if (match->begin == match->end) from += first_character(text.substr(from)).size;
  }
  while (splitter.split_before_spaces && done < text.size()) {
    end_at(std::min(text.find(splitter.space, done + 1), text.size()));
  }
  end_at(text.size());
}

size_t Pipeline::next_cut(std::string_view text, size_t from) const {
  while (from < text.size() && is_continuation(text[from])) ++from;
  while (word_ends_ && from < text.size()) {
    const auto match = word_ends_->find(text, from);
    if (!match) break;
    from = match->end;
    const std::string_view right = text.substr(from, first_character(text.substr(from)).size);
    if (can_cut(text.substr(match->begin, from - match->begin), right)) return from;
  }
  return std::string_view::npos;
}

// `left` and `right` are one character each.
bool Pipeline::can_cut(std::string_view left, std::string_view right) const {
  const TracedText normal_left = normalize(spec_.normalizers, {left}, true);
  const TracedText normal_right = normalize(spec_.normalizers, {right}, true);
  const std::string_view becomes = normal_right.view().text;
  if (normal_left.view().text != left) return false;
  if (becomes != right && (right != " " || splits_words_)) return false;

  const char32_t a = first_character(left).code;
  char32_t b = first_character(becomes).code;
  if (raw_tokens_.depends_on(a, first_character(right).code)) return false;
  if (normalized_tokens_.depends_on(a, b)) return false;
  if (splits_words_) return true;
  for (const Splitter& splitter : spec_.splitters) {
    if (b == ' ') b = first_character(splitter.space).code;
  }
  return merger_.separates(a, b);
}

}  // namespace propane::text
