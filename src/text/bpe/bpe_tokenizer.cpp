#include "text/bpe/bpe_tokenizer.h"

#include <algorithm>
#include <charconv>
#include <exception>
#include <unordered_map>

#include "base/error.h"
#include "base/parallel.h"
#include "text/bpe/byte_level.h"
#include "text/bpe/normalizer.h"
#include "text/bpe/pipeline.h"
#include "text/utf8.h"

namespace propane::text {
namespace {

constexpr size_t kShareBytes = 1 << 16;  // A smaller share is not worth a thread.

// "<0x0A>" is a line feed. Any other token is itself.
std::string fallback_byte(std::string token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return token;
  uint8_t byte = 0;
  const char* end = token.data() + 5;
  if (std::from_chars(token.data() + 3, end, byte, 16).ptr != end) return token;
  token.assign(1, static_cast<char>(byte));
  return token;
}

std::string decode_step(const DecoderStep& step, std::string token, bool is_first) {
  switch (step.kind) {
    case DecoderStep::kByteLevel: return unspell_bytes(token).value_or(token);
    case DecoderStep::kByteFallback: return fallback_byte(std::move(token));
    case DecoderStep::kStripFirst:
      return is_first && token.starts_with(step.from) ? token.substr(step.from.size()) : token;
    case DecoderStep::kJoinWithSpaces: return is_first ? token : " " + token;
    case DecoderStep::kMetaspace:
    case DecoderStep::kReplace: break;
  }
  TracedText replaced({token});
  replaced.keep_replacing(step.from,
                          is_first && step.kind == DecoderStep::kMetaspace ? "" : step.to);
  return std::string(replaced.view().text);
}

class BpeTokenizer final : public Tokenizer {
 public:
  BpeTokenizer(BpeSpec spec, const std::string& source, uint64_t fingerprint)
      : spec_(std::move(spec)),
        pipeline_(spec_, source),
        size_(static_cast<int32_t>(spec_.pieces.size())),
        fingerprint_(fingerprint) {
    for (const AddedToken& token : spec_.added) {
      added_ids_[token.text] = token.id;
      added_texts_[token.id] = token.normalized
                                   ? normalize(spec_.normalizers, {token.text}, false).view().text
                                   : token.text;
      size_ = std::max(size_, token.id + 1);
    }
  }
  BpeTokenizer(const BpeTokenizer&) = delete;  // The pipeline refers to the spec.
  BpeTokenizer& operator=(const BpeTokenizer&) = delete;

  [[nodiscard]] std::vector<int32_t> encode(std::string_view text) const override {
    return encode_shares({text}, false).ids;
  }
  [[nodiscard]] Encoding encode_with_offsets(std::string_view text) const override {
    const std::vector<size_t> origins = character_starts(text);
    return encode_shares({text, origins.data()}, false);
  }
  [[nodiscard]] size_t next_cut(std::string_view text, size_t from) const override {
    return pipeline_.next_cut(text, from);
  }
  [[nodiscard]] std::vector<int32_t> encode_rest(std::string_view text) const override {
    return encode_shares({text}, true).ids;
  }

  [[nodiscard]] std::string decode(int32_t id) const override { return decode_at(id, false); }
  [[nodiscard]] std::string decode_first(int32_t id) const override { return decode_at(id, true); }

  [[nodiscard]] std::optional<int32_t> find(std::string_view token) const override {
    const auto added = added_ids_.find(token);
    return added != added_ids_.end() ? added->second : pipeline_.merger().find(token);
  }
  [[nodiscard]] Frame frame() const override { return spec_.frame; }
  [[nodiscard]] int32_t size() const override { return size_; }
  [[nodiscard]] uint64_t fingerprint() const override { return fingerprint_; }

 private:
  // Cuts the text into shares, which the threads encode.
  [[nodiscard]] Encoding encode_shares(TracedView whole, bool is_rest) const {
    const std::string_view text = whole.text;
    if (const size_t end = valid_utf8_prefix(text); end < text.size()) {
      throw Error("the text to tokenize is not UTF-8 at byte {}; save it as UTF-8", end);
    }
    std::vector<size_t> cuts = {0};
    while (cuts.back() < text.size()) {
      cuts.push_back(std::min(next_cut(text, cuts.back() + kShareBytes), text.size()));
    }
    if (cuts.size() <= 2) return pipeline_.encode(whole, is_rest);

    std::vector<Encoding> shares(cuts.size() - 1);
    std::vector<std::exception_ptr> failures(shares.size());
    parallel_for(std::ssize(shares), 1, [&](int64_t i, int64_t /*end*/) {
      try {
        shares[i] = pipeline_.encode(whole.slice(cuts[i], cuts[i + 1]), is_rest || i > 0);
      } catch (...) {
        failures[i] = std::current_exception();
      }
    });
    Encoding all;
    for (size_t i = 0; i < shares.size(); ++i) {
      if (failures[i]) std::rethrow_exception(failures[i]);
      const Encoding share = std::move(shares[i]);
      all.ids.insert(all.ids.end(), share.ids.begin(), share.ids.end());
      all.offsets.insert(all.offsets.end(), share.offsets.begin(), share.offsets.end());
    }
    return all;
  }

  [[nodiscard]] std::string decode_at(int32_t id, bool is_first) const {
    std::string token;
    if (const auto added = added_texts_.find(id); added != added_texts_.end()) {
      token = added->second;
    } else if (id >= 0 && id < std::ssize(spec_.pieces) && !spec_.pieces[id].empty()) {
      token = spec_.pieces[id];
    } else {
      return "\uFFFD";
    }
    for (const DecoderStep& step : spec_.decoder) {
      token = decode_step(step, std::move(token), is_first);
    }
    return token;
  }

  BpeSpec spec_;
  Pipeline pipeline_;
  std::unordered_map<std::string_view, int32_t> added_ids_;
  std::unordered_map<int32_t, std::string> added_texts_;
  int32_t size_;
  uint64_t fingerprint_;
};

}  // namespace

std::unique_ptr<Tokenizer> make_bpe_tokenizer(BpeSpec spec, const std::string& source,
                                              uint64_t fingerprint) {
  return std::make_unique<BpeTokenizer>(std::move(spec), source, fingerprint);
}

}  // namespace propane::text
