// Text on its way through a tokenizer, which can remember where each of its bytes came from.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace propane::text {

struct TracedView {
  std::string_view text;
  const size_t* origins = nullptr;  // Each byte has one. It is null if no offsets are wanted.

  [[nodiscard]] TracedView slice(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), origins != nullptr ? origins + begin : nullptr};
  }
};

// A text being rewritten from `source`.
class TracedText {
 public:
  explicit TracedText(TracedView source) : source_(source) {}

  // Copies bytes of the source as they are.
  void keep(size_t begin, size_t end) {
    text_.append(source_.text, begin, end - begin);
    if (source_.origins == nullptr) return;
    origins_.insert(origins_.end(), source_.origins + begin, source_.origins + end);
  }
  // Adds new bytes, which stand for the source's byte `at`.
  void put(std::string_view bytes, size_t at) {
    text_ += bytes;
    if (source_.origins != nullptr) origins_.resize(text_.size(), source_.origins[at]);
  }
  // Copies the whole source, with `to` for each `from`.
  void keep_replacing(std::string_view from, std::string_view to) {
    size_t done = 0;
    for (size_t at = 0; (at = source_.text.find(from, done)) != std::string_view::npos;) {
      keep(done, at);
      put(to, at);
      done = at + from.size();
    }
    keep(done, source_.text.size());
  }

  [[nodiscard]] TracedView view() const {
    return {text_, source_.origins != nullptr ? origins_.data() : nullptr};
  }

 private:
  TracedView source_;
  std::string text_;
  std::vector<size_t> origins_;
};

}  // namespace propane::text
