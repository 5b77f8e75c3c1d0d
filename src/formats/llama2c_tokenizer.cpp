#include "formats/llama2c_tokenizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <unordered_map>

#include "base/json.h"
#include "base/json_writer.h"
#include "base/refusal.h"
#include "formats/elements.h"
#include "model/config.h"

namespace propane::formats {
namespace {

using Token = Vocabulary::Token;

// run.c takes these ids for granted, and the bytes after them.
constexpr std::array<std::string_view, 3> kControlPieces = {"<unk>", "<s>", "</s>"};
constexpr size_t kFirstBytePiece = kControlPieces.size();
constexpr size_t kFirstTextPiece = kFirstBytePiece + 256;
// SentencePiece's default is 16 characters. The merges grow with the square of this.
constexpr size_t kLongestPiece = 256;

std::string byte_piece(size_t byte) { return fmt::format("<0x{:02X}>", byte); }

std::string with_all_replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

// to_json gives U+FFFD for whatever is not UTF-8.
bool survives_json(const std::string& piece) {
  const std::string json = to_json(with_all_replaced(piece, "\xEF\xBF\xBD", " "));
  return json.find("\xEF\xBF\xBD") == std::string::npos;
}

std::vector<Token> read_pieces(Bytes file, const std::string& source) {
  const auto refuse = [&](const std::string& cause) {
    return Error("{}: is not a llama2.c tokenizer, or is damaged: {}; download or copy it again",
                 source, cause);
  };
  std::vector<Token> pieces;
  for (size_t at = sizeof(uint32_t); at < file.size();) {
    const size_t id = pieces.size();
    if (id == model::kMaxVocabulary) throw refuse(fmt::format("it has over {} pieces", id));
    if (file.size() - at < 8) throw refuse(fmt::format("it is cut short at piece {}", id));
    const auto score = load<float>(file, at);
    const auto length = load<uint32_t>(file, at + 4);
    at += 8;
    if (length == 0 || length > kLongestPiece || !std::isfinite(score)) {
      throw refuse(fmt::format("piece {} claims {} bytes and a score of {}", id, length, score));
    }
    if (file.size() - at < length) throw refuse(fmt::format("it is cut short at piece {}", id));
    const std::string text(reinterpret_cast<const char*>(&file[at]), length);
    at += length;
    if (!survives_json(text)) throw refuse(fmt::format("piece {} is not UTF-8", id));
    if (id >= kFirstBytePiece && id < kFirstTextPiece && text != byte_piece(id - kFirstBytePiece)) {
      throw refuse(fmt::format("piece {} is not {}", id, byte_piece(id - kFirstBytePiece)));
    }
    pieces.push_back({.text = id < kFirstBytePiece ? std::string(kControlPieces[id])
                                                   : with_all_replaced(text, " ", kSpaceMark),
                      .score = score});
  }
  if (pieces.size() < kFirstTextPiece) {
    throw refuse(fmt::format("it is cut short at piece {}", pieces.size()));
  }
  return pieces;
}

// SentencePiece joins any two pieces that make a third: the best scoring, and of those the
// leftmost, which in a run of one character is the one with the longest left half.
std::vector<std::vector<std::string_view>> merges_of(const std::vector<Token>& pieces,
                                                     const std::string& source) {
  std::unordered_map<std::string_view, size_t> ids;
  for (size_t id = 0; id < pieces.size(); ++id) {
    if (ids.emplace(pieces[id].text, id).second) continue;
    throw Error("{}: has the piece {} twice; export the tokenizer again", source,
                to_json(pieces[id].text));
  }
  const auto is_text = [&](std::string_view half) {
    const auto found = ids.find(half);
    return found != ids.end() && found->second >= kFirstTextPiece;
  };
  std::vector<std::tuple<float, int64_t, size_t>> found;
  for (size_t id = kFirstTextPiece; id < pieces.size(); ++id) {
    const std::string_view text = pieces[id].text;
    for (int64_t cut = 1; cut < std::ssize(text); ++cut) {
      if (!is_text(text.substr(0, cut)) || !is_text(text.substr(cut))) continue;
      found.emplace_back(-pieces[id].score, -cut, id);
    }
  }
  std::sort(found.begin(), found.end());
  std::vector<std::vector<std::string_view>> merges;
  merges.reserve(found.size());
  for (const auto& [order, minus_cut, id] : found) {
    const std::string_view text = pieces[id].text;
    merges.push_back({text.substr(0, -minus_cut), text.substr(-minus_cut)});
  }
  return merges;
}

// These are the stages of Llama 2's tokenizer.
constexpr std::string_view kSentencePieceStages = R"({
  "version": "1.0",
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "\u2581"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}]},
  "pre_tokenizer": null,
  "post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}},
               {"Sequence": {"id": "A", "type_id": 0}}],
    "pair": [{"SpecialToken": {"id": "<s>", "type_id": 0}},
             {"Sequence": {"id": "A", "type_id": 0}},
             {"SpecialToken": {"id": "<s>", "type_id": 1}},
             {"Sequence": {"id": "B", "type_id": 1}}],
    "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}}},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "},
    {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true}})";

std::string print_tokenizer_json(const std::vector<Token>& pieces, const std::string& source) {
  // Its keys are sorted, as JsonValue would take quadratic time to hold a vocabulary.
  nlohmann::json file = nlohmann::json::parse(kSentencePieceStages);
  nlohmann::json& model = file["model"];
  for (size_t id = 0; id < pieces.size(); ++id) model["vocab"][pieces[id].text] = id;
  model["merges"] = merges_of(pieces, source);
  for (size_t id = 0; id < kControlPieces.size(); ++id) {
    nlohmann::json token = {{"id", id}, {"content", kControlPieces[id]}, {"special", true}};
    for (const char* flag : {"single_word", "lstrip", "rstrip", "normalized"}) token[flag] = false;
    file["added_tokens"].push_back(token);
  }
  return file.dump() + "\n";
}

std::string print_pieces(const std::vector<Token>& pieces) {
  size_t longest = 0;
  for (const Token& piece : pieces) longest = std::max(longest, piece.text.size());
  std::string file;
  append(file, static_cast<uint32_t>(longest));
  for (const Token& piece : pieces) {
    append(file, piece.score);
    append(file, static_cast<uint32_t>(piece.text.size()));
    file += piece.text;
  }
  return file;
}

bool suits_run_c(const Vocabulary& vocabulary) {
  const std::vector<Token>& tokens = vocabulary.tokens;
  if (vocabulary.byte_level || !vocabulary.adds_space || tokens.size() < kFirstTextPiece) {
    return false;
  }
  for (size_t byte = 0; byte < 256; ++byte) {
    if (tokens[kFirstBytePiece + byte].text != byte_piece(byte)) return false;
  }
  return vocabulary.bos.value_or(1) == 1;
}

}  // namespace

Files convert_tokenizer_bin(Bytes file, const std::string& source,
                            std::optional<int64_t> vocab_size) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (text == byte_tokenizer_bin()) return {};
  const std::vector<Token> pieces = read_pieces(file, source);
  if (vocab_size && std::ssize(pieces) != *vocab_size) {
    throw Refusal(
        fmt::format("{}: has {} pieces, and the model has {}", source, pieces.size(), *vocab_size),
        {advise("give the model's own as", Setting::kTokenizer)});
  }
  return {{"tokenizer.json", print_tokenizer_json(pieces, source)},
          {"tokenizer_config.json", json_page({{"tokenizer_class", "PreTrainedTokenizerFast"},
                                               {"unk_token", kControlPieces[0]},
                                               {"bos_token", kControlPieces[1]},
                                               {"eos_token", kControlPieces[2]},
                                               {"clean_up_tokenization_spaces", false}})}};
}

std::filesystem::path tokenizer_bin_for(std::filesystem::path model) {
  return model.replace_extension(".tokenizer.bin");
}

std::optional<std::filesystem::path> find_tokenizer_bin(const std::filesystem::path& model,
                                                        int64_t vocab_size) {
  const std::filesystem::path folder = model.parent_path();
  for (const std::filesystem::path& path :
       {tokenizer_bin_for(model), folder / fmt::format("tok{}.bin", vocab_size),
        folder / "tokenizer.bin"}) {
    if (exists(path)) return path;
  }
  return std::nullopt;
}

std::string print_tokenizer_bin(const Vocabulary& vocabulary) {
  const auto refuse = [&](const std::string& cause) {
    throw Refusal(vocabulary.source + ": " + cause, {{Setting::kFormat, "gguf or hf"}});
  };
  if (!suits_run_c(vocabulary)) {
    refuse(
        "llama2.c's format cannot hold this tokenizer, which is not SentencePiece's kind with <s> "
        "at id 1 and the bytes from id 3");
  }
  for (const int64_t id : vocabulary.ends) {
    if (id == 1 || id == 2) continue;
    refuse(fmt::format(
        "the model ends a text with {}, and llama2.c's format knows only ids 1 and 2 as ends",
        to_json(vocabulary.tokens[id].text)));
  }
  std::vector<Token> pieces = vocabulary.tokens;
  for (Token& piece : pieces) piece.text = with_all_replaced(piece.text, kSpaceMark, " ");
  // run.c prints them as they are, between one story and the next.
  for (const size_t id : {1, 2}) pieces[id].text = fmt::format("\n{}\n", pieces[id].text);
  return print_pieces(pieces);
}

std::string byte_tokenizer_bin() {
  std::vector<Token> pieces(256);
  for (size_t byte = 0; byte < pieces.size(); ++byte) {
    const bool ascii = byte > 0 && byte < 0x80;
    pieces[byte].text = ascii ? std::string(1, static_cast<char>(byte)) : byte_piece(byte);
  }
  return print_pieces(pieces);
}

}  // namespace propane::formats
