#include "text/bpe/merger.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "text/bpe/byte_level.h"
#include "text/utf8.h"

namespace propane::text {
namespace {

constexpr int32_t kNone = PairMap::kAbsent;
constexpr size_t kFewSymbols = 128;  // Up to here, scanning for the best pair beats a queue.

// The places where a merge may apply, by lowest rank and then from left to right. A heap would take
// n log n for a long run of one letter; here all the places of one rank are sorted together, and
// come nearly in order. A rank gains no places while it is being drained, because every token made
// meanwhile is longer than either half of its pair.
class MergeQueue {
 public:
  void push(int32_t rank, size_t place) {
    if (rank != kNone) buckets_[rank].places.push_back(place);
  }

  [[nodiscard]] bool empty() const { return buckets_.empty(); }

  std::pair<int32_t, size_t> pop() {
    auto& [rank, bucket] = *buckets_.begin();
    std::vector<size_t>& places = bucket.places;
    if (bucket.taken == 0 && !std::is_sorted(places.begin(), places.end())) {
      std::sort(places.begin(), places.end());
    }
    const std::pair best(rank, places[bucket.taken++]);
    if (bucket.taken == places.size()) buckets_.erase(buckets_.begin());
    return best;
  }

 private:
  struct Bucket {
    std::vector<size_t> places;
    size_t taken = 0;
  };
  std::map<int32_t, Bucket> buckets_;
};

}  // namespace

Merger::Merger(const BpeSpec& spec)
    : spec_(spec), ids_(spec.pieces), ranks_(spec.merges.size()), can_separate_(!spec.byte_level) {
  for (int32_t id = 0; id < std::ssize(spec.pieces); ++id) {
    const std::string& piece = spec.pieces[id];
    if (piece.empty()) continue;
    const auto [code, size] = first_character(piece);
    if (size == piece.size()) characters_.set(code, 0, id);
  }

  // These do not spell the text that they stand for, so their merges could join any characters.
  std::vector<bool> stands_in(spec.pieces.size());
  if (spec.unknown) stands_in[*spec.unknown] = true;
  byte_ids_.fill(kNone);
  for (size_t byte = 0; byte < byte_ids_.size() && (spec.byte_level || spec.byte_fallback);
       ++byte) {
    const auto id =
        find(spec.byte_level ? byte_spellings()[byte] : fmt::format("<0x{:02X}>", byte));
    if (!id) continue;
    byte_ids_[byte] = *id;
    stands_in[*id] = true;
  }
  has_all_bytes_ = std::find(byte_ids_.begin(), byte_ids_.end(), kNone) == byte_ids_.end();

  int32_t rank = 0;
  for (const Merge& merge : spec.merges) {
    ranks_.set(merge.left, merge.right, rank++);
    if (stands_in[merge.left] || stands_in[merge.right]) can_separate_ = false;
    if (!can_separate_) continue;
    joined_.set(last_character(spec.pieces[merge.left]).code,
                first_character(spec.pieces[merge.right]).code, 0);
  }
}

bool Merger::separates(char32_t left, char32_t right) const {
  return can_separate_ && !joined_.contains(left, right) &&
         (has_all_bytes_ || (id_of(left) != kNone && id_of(right) != kNone));
}

void Merger::encode(TracedView word, std::vector<Symbol>& symbols, Encoding& out) const {
  const std::string_view text = word.text;
  if (spec_.ignore_merges) {
    if (const auto id = spec_.byte_level ? find(spell_bytes(text)) : find(text)) {
      out.ids.push_back(*id);
      if (word.origins != nullptr) out.offsets.push_back(word.origins[0]);
      return;
    }
  }
  // To a SentencePiece model a whole text is one word. Short parts merge much faster.
  size_t begin = 0;
  char32_t previous = 0;
  for (size_t at = 0; can_separate_ && at < text.size();) {
    const auto [code, size] = first_character(text.substr(at));
    if (at > 0 && separates(previous, code)) {
      encode_part(word.slice(begin, at), symbols, out);
      begin = at;
    }
    previous = code;
    at += size;
  }
  encode_part(word.slice(begin, text.size()), symbols, out);
}

void Merger::encode_part(TracedView part, std::vector<Symbol>& symbols, Encoding& out) const {
  spell(part.text, symbols);
  for (size_t i = 1; i < symbols.size(); ++i) {
    symbols[i - 1].rank = ranks_.get(symbols[i - 1].id, symbols[i].id);
  }
  if (symbols.size() <= kFewSymbols) {
    merge_few(symbols);
  } else {
    merge_many(symbols);
  }
  for (const Symbol& symbol : symbols) {
    out.ids.push_back(symbol.id);
    if (part.origins != nullptr) out.offsets.push_back(part.origins[symbol.start]);
  }
}

// With no token to stand for it, a character is dropped, as the tokenizers library drops it.
void Merger::spell(std::string_view part, std::vector<Symbol>& symbols) const {
  const auto byte_id = [&](char byte) { return byte_ids_[static_cast<uint8_t>(byte)]; };
  symbols.clear();
  bool after_unknown = false;
  for (size_t at = 0; at < part.size();) {
    const auto [code, size] = spec_.byte_level ? Character{0, 1} : first_character(part.substr(at));
    const int32_t id = spec_.byte_level ? kNone : id_of(code);
    const std::string_view bytes = part.substr(at, size);
    const bool is_unknown = id == kNone && std::any_of(bytes.begin(), bytes.end(), [&](char byte) {
                              return byte_id(byte) == kNone;
                            });
    if (id != kNone) {
      symbols.push_back({id, kNone, at});
    } else if (!is_unknown) {
      for (const char byte : bytes) symbols.push_back({byte_id(byte), kNone, at});
    } else if (spec_.unknown && !(spec_.fuse_unknown && after_unknown)) {
      symbols.push_back({*spec_.unknown, kNone, at});
    }
    after_unknown = is_unknown;
    at += size;
  }
}

void Merger::merge_few(std::vector<Symbol>& symbols) const {
  while (symbols.size() > 1) {
    const auto best =
        std::min_element(symbols.begin(), symbols.end(),
                         [](const Symbol& a, const Symbol& b) { return a.rank < b.rank; });
    if (best->rank == kNone) return;
    best->id = spec_.merges[best->rank].result;
    const auto next = symbols.erase(best + 1);
    best->rank = next != symbols.end() ? ranks_.get(best->id, next->id) : kNone;
    if (best != symbols.begin()) best[-1].rank = ranks_.get(best[-1].id, best->id);
  }
}

void Merger::merge_many(std::vector<Symbol>& symbols) const {
  // A linked list over the symbols. Either end leads to an index that is not below `count`.
  const size_t count = symbols.size();
  std::vector<size_t> before(count);
  std::vector<size_t> after(count);
  MergeQueue queue;
  for (size_t i = 0; i < count; ++i) {
    before[i] = i - 1;
    after[i] = i + 1;
    queue.push(symbols[i].rank, i);
  }
  const auto rank_again = [&](size_t i) {
    symbols[i].rank = after[i] < count ? ranks_.get(symbols[i].id, symbols[after[i]].id) : kNone;
    queue.push(symbols[i].rank, i);
  };
  while (!queue.empty()) {
    const auto [rank, i] = queue.pop();
    if (symbols[i].rank != rank) continue;  // The pair has changed since it was queued.
    symbols[i].id = spec_.merges[rank].result;
    symbols[after[i]] = {kNone, kNone, 0};
    after[i] = after[after[i]];
    if (after[i] < count) before[after[i]] = i;
    if (before[i] < count) rank_again(before[i]);
    rank_again(i);
  }
  std::erase_if(symbols, [](const Symbol& symbol) { return symbol.id == kNone; });
}

}  // namespace propane::text
