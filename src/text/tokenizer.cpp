#include "text/tokenizer.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/json.h"
#include "base/json_writer.h"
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

}  // namespace

bool describes_bytes(const BpeSpec& spec) {
  return spec.byte_level && std::ranges::equal(spec.pieces, byte_spellings()) &&
         spec.merges.empty() && spec.added.empty() && spec.normalizers.empty() &&
         spec.splitters.size() == 1 && spec.splitters[0].prefix == Splitter::kNever &&
         spec.frame.before.empty() && spec.frame.after.empty() && spec.decoder.size() == 1 &&
         spec.decoder[0].kind == DecoderStep::kByteLevel;
}

std::unique_ptr<Tokenizer> make_byte_tokenizer() { return std::make_unique<ByteTokenizer>(); }

// The files describe byte-level BPE with no merges.
std::map<std::string, std::string> byte_tokenizer_files() {
  JsonValue vocabulary;
  int id = 0;
  for (const std::string& spelling : byte_spellings()) vocabulary[spelling] = id++;
  const JsonValue byte_level = {{"type", "ByteLevel"},
                                {"add_prefix_space", false},
                                {"trim_offsets", false},
                                {"use_regex", false}};
  const JsonValue tokenizer = {
      {"version", "1.0"},
      {"added_tokens", JsonValue::array()},
      {"normalizer", nullptr},
      {"pre_tokenizer", byte_level},
      {"post_processor", nullptr},
      {"decoder", byte_level},
      {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", JsonValue::array()}}}};
  const JsonValue config = {
      {"tokenizer_class", "PreTrainedTokenizerFast"},
      {"clean_up_tokenization_spaces", false},
      {"model_input_names", JsonValue::array({"input_ids", "attention_mask"})}};
  return {{"tokenizer.json", json_page(tokenizer)}, {"tokenizer_config.json", json_page(config)}};
}

std::unique_ptr<Tokenizer> make_tokenizer(BpeSpec spec, std::string_view text,
                                          const std::string& source) {
  if (describes_bytes(spec)) return make_byte_tokenizer();
  return make_bpe_tokenizer(std::move(spec), source, Checksum().add(text).value());
}

std::unique_ptr<Tokenizer> parse_tokenizer(std::string_view text, const std::string& source) {
  const Json file = Json::parse(text, source, "give a tokenizer.json that transformers saved");
  return make_tokenizer(read_bpe_spec(file), text, source);
}

}  // namespace propane::text
