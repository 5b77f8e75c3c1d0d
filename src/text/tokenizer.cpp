#include "text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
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

bool describes_bytes(const Json& json) {
  const Json model = json["model"];
  const Json splitter = json["pre_tokenizer"];
  const auto is_blank = [](const Json& affix) { return affix.is_null() || affix.string().empty(); };
  if (model["type"].dump() != R"("BPE")" || !model["merges"].items().empty() ||
      !is_blank(model["continuing_subword_prefix"]) || !is_blank(model["end_of_word_suffix"]) ||
      !json["added_tokens"].items().empty() || !json["normalizer"].is_null() ||
      splitter["type"].dump() != R"("ByteLevel")" || splitter["add_prefix_space"].boolean() ||
      model["vocab"].keys().size() != kByteVocabulary) {
    return false;
  }
  int id = 0;
  const auto& spellings = byte_spellings();
  return std::all_of(spellings.begin(), spellings.end(), [&](const std::string& spelling) {
    return model["vocab"][spelling].dump() == to_json(id++);
  });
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
  const Json json = Json::parse(text, source, "give a tokenizer.json that transformers saved");
  if (json["model"].is_null()) json["model"].refuse("so this is not a tokenizer");
  if (describes_bytes(json)) return make_byte_tokenizer();
  throw Error(
      "{}: is not the byte tokenizer, the only one that propane has yet; train or evaluate "
      "on a token file (.bin) made with it, or pass --tokenizer bytes",
      source);
}

}  // namespace propane::text
