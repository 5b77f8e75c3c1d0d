#include "text/tokenizer.h"

#include <xxhash.h>

#include <algorithm>

#include "base/json.h"
#include "text/bpe/bpe_tokenizer.h"
#include "text/bpe/byte_level.h"
#include "text/utf8.h"

namespace propane::text {
namespace {

class ByteTokenizer final : public Tokenizer {
 public:
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text) const override {
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    return {bytes, bytes + text.size()};
  }

  [[nodiscard]] Encoding encode_with_offsets(std::string_view text) const override {
    return {encode(text), character_starts(text)};
  }
  [[nodiscard]] size_t next_cut(std::string_view text, size_t from) const override {
    return from + 1 < text.size() ? from + 1 : std::string_view::npos;
  }
  [[nodiscard]] std::vector<int32_t> encode_rest(std::string_view text) const override {
    return encode(text);
  }

  [[nodiscard]] std::string decode(int32_t id) const override {
    return id >= 0 && id < kByteVocabulary ? std::string(1, static_cast<char>(id)) : "\uFFFD";
  }
  [[nodiscard]] std::string decode_first(int32_t id) const override { return decode(id); }

  [[nodiscard]] std::optional<int32_t> find(std::string_view token) const override {
    const std::optional<std::string> bytes = unspell_bytes(token);
    if (!bytes || bytes->size() != 1) return std::nullopt;
    return static_cast<uint8_t>(bytes->front());
  }
  [[nodiscard]] Frame frame() const override { return {}; }
  [[nodiscard]] int32_t size() const override { return kByteVocabulary; }
  [[nodiscard]] uint64_t fingerprint() const override { return 0; }
};

// The byte tokenizer gives the same ids, and can be cut anywhere.
bool describes_bytes(const BpeSpec& spec) {
  return spec.byte_level && std::ranges::equal(spec.pieces, byte_spellings()) &&
         spec.merges.empty() && spec.added.empty() && spec.normalizers.empty() &&
         spec.splitters.size() == 1 && spec.splitters[0].prefix == Splitter::kNever &&
         spec.frame.before.empty() && spec.frame.after.empty() && spec.decoder.size() == 1 &&
         spec.decoder[0].kind == DecoderStep::kByteLevel;
}

}  // namespace

std::unique_ptr<Tokenizer> make_byte_tokenizer() { return std::make_unique<ByteTokenizer>(); }

// Byte-level BPE with no merges.
std::map<std::string, std::string> byte_tokenizer_files() {
  JsonObject vocabulary;
  int id = 0;
  for (const std::string& spelling : byte_spellings()) vocabulary.add(spelling, id++);
  JsonObject byte_level;
  byte_level.add("type", "ByteLevel")
      .add("add_prefix_space", false)
      .add("trim_offsets", false)
      .add("use_regex", false);
  JsonObject model;
  model.add("type", "BPE").add("vocab", vocabulary).add_raw("merges", "[]");

  JsonObject tokenizer;
  tokenizer.add("version", "1.0")
      .add_raw("added_tokens", "[]")
      .add_raw("normalizer", "null")
      .add("pre_tokenizer", byte_level)
      .add_raw("post_processor", "null")
      .add("decoder", byte_level)
      .add("model", model);
  JsonObject config;
  config.add("tokenizer_class", "PreTrainedTokenizerFast")
      .add("clean_up_tokenization_spaces", false)
      .add("model_input_names", std::vector{"input_ids", "attention_mask"});
  return {{"tokenizer.json", tokenizer.page()}, {"tokenizer_config.json", config.page()}};
}

std::unique_ptr<Tokenizer> parse_tokenizer(std::string_view text, const std::string& source) {
  BpeSpec spec =
      read_bpe_spec(Json::parse(text, source, "give a tokenizer.json that transformers saved"));
  if (describes_bytes(spec)) return make_byte_tokenizer();
  return make_bpe_tokenizer(std::move(spec), source, XXH3_64bits(text.data(), text.size()));
}

}  // namespace propane::text
