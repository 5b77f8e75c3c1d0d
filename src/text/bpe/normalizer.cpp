#include "text/bpe/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "base/error.h"
#include "text/utf8.h"

namespace propane::text {
namespace {

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// Tells whether `code` may compose with the character before it, or change places with it.
bool leans_back(int32_t code) {
  if (code < 0x300) return false;
  const utf8proc_category_t category = utf8proc_category(code);
  const bool is_mark = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC;
  const bool ends_hangul = (code >= 0x1161 && code <= 0x1175) || (code >= 0x11A8 && code <= 0x11C2);
  return is_mark || ends_hangul;
}

// Sorts by combining class, and otherwise keeps the order given.
void sort_marks(std::span<int32_t> marks) {
  std::vector<std::tuple<int, size_t, int32_t>> keyed;
  for (const int32_t mark : marks) keyed.emplace_back(combining_class(mark), keyed.size(), mark);
  std::sort(keyed.begin(), keyed.end());
  for (size_t i = 0; i < marks.size(); ++i) marks[i] = std::get<2>(keyed[i]);
}

// Normalizes one cluster at a time, so that each keeps its offset.
class UnicodeForm {
 public:
  explicit UnicodeForm(Normalizer::Kind form)
      : composes_(form == Normalizer::kNfc || form == Normalizer::kNfkc),
        compatible_(form == Normalizer::kNfkc || form == Normalizer::kNfkd) {}

  void apply(std::string_view text, TracedText& out) {
    size_t kept = 0;
    for (size_t begin = 0; begin < text.size();) {
      if (begin + 1 < text.size() && ((text[begin] | text[begin + 1]) & 0x80) == 0) {
        ++begin;
        continue;
      }
      const size_t size = decompose_cluster(text.substr(begin));
      finish_cluster();
      if (cluster_ != text.substr(begin, size)) {
        out.keep(kept, begin);
        out.put(cluster_, begin);
        kept = begin + size;
      }
      begin += size;
    }
    out.keep(kept, text.size());
  }

 private:
  // Takes a character and those that combine with it. Returns their size.
  size_t decompose_cluster(std::string_view text) {
    const auto options =
        static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible_ ? UTF8PROC_COMPAT : 0));
    codes_.clear();
    size_t end = 0;
    while (end < text.size()) {
      const auto [code, size] = first_character(text.substr(end));
      const auto count = utf8proc_decompose_char(static_cast<int32_t>(code), parts_.data(),
                                                 std::ssize(parts_), options, nullptr);
      PROPANE_CHECK(count > 0 && count <= std::ssize(parts_), "{} parts of a character", count);
      if (end > 0 && !leans_back(parts_[0])) break;
      codes_.insert(codes_.end(), parts_.begin(), parts_.begin() + count);
      end += size;
    }
    return end;
  }

  // utf8proc_map would put the marks in order too, but in quadratic time.
  void finish_cluster() {
    for (auto first = codes_.begin(); first != codes_.end();) {
      const auto last =
          std::find_if(first, codes_.end(), [](int32_t c) { return combining_class(c) == 0; });
      if (last - first > 1) sort_marks({first, last});
      first = last == codes_.end() ? last : last + 1;
    }
    if (composes_ && codes_.size() > 1) {
      const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
      codes_.resize(utf8proc_normalize_utf32(codes_.data(), std::ssize(codes_), options));
    }
    cluster_.clear();
    for (const int32_t code : codes_) append_utf8(cluster_, code);
  }

  bool composes_;
  bool compatible_;
  std::array<int32_t, 32> parts_{};  // The longest decomposition, of U+FDFA, has 18.
  std::vector<int32_t> codes_;
  std::string cluster_;
};

}  // namespace

TracedText normalize(std::span<const Normalizer> steps, TracedView text, bool is_rest) {
  TracedText result(text);
  if (steps.empty()) result.keep(0, text.text.size());
  for (const Normalizer& step : steps) {
    TracedText next(text);
    if (step.kind == Normalizer::kPrepend) {
      if (!is_rest && !text.text.empty()) next.put(step.to, 0);
      next.keep(0, text.text.size());
    } else if (step.kind == Normalizer::kReplace) {
      next.keep_replacing(step.from, step.to);
    } else {
      UnicodeForm(step.kind).apply(text.text, next);
    }
    result = std::move(next);
    text = result.view();
  }
  return result;
}

}  // namespace propane::text
