#include "text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "text/utf8.h"

namespace propane::text {
namespace {

class ByteTokenizer final : public Tokenizer {
 public:
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text) const override {
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    return {bytes, bytes + text.size()};
  }

  [[nodiscard]] std::string decode(int32_t id) const override {
    return id < kByteVocabulary ? std::string(1, static_cast<char>(id)) : "\uFFFD";
  }
};

// Byte-level vocabularies spell a byte as a visible character: itself if it is one in Latin-1, and
// otherwise the next free one from U+0100 on.
std::vector<std::string> byte_spellings() {
  std::vector<std::string> spellings(kByteVocabulary);
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < kByteVocabulary; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    append_utf8(spellings[byte], visible ? byte : spare++);
  }
  return spellings;
}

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
  const std::vector<std::string> spellings = byte_spellings();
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
