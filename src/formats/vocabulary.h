// A tokenizer in the plain terms that GGUF and llama2.c keep.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace propane::formats {

struct Vocabulary {
  // The numbers are GGUF's.
  enum Role : int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

  struct Token {
    std::string text;  // It is spelt as in tokenizer.json.
    Role role = kNormal;
    float score = 0;  // Of two merges, the one whose result scores higher comes first.
  };

  std::string source;         // Messages call the tokenizer this.
  std::vector<Token> tokens;  // Each row of the embedding has one.
  bool byte_level = false;    // If false, it is of SentencePiece's kind.
  // A byte-level tokenizer has merges, "left right", and llama.cpp's name for how it splits a text.
  std::vector<std::string> merges;
  std::string splitting;
  bool adds_space = false;  // It puts a space before a text.
  bool composes = false;    // It puts a text in Unicode's NFC.

  std::optional<int64_t> bos, pad, unknown;
  // These ids end a generated text. The first is the one that a chat template calls eos_token.
  std::vector<int64_t> ends;
  bool adds_bos = false;
  std::string chat_template;
};

// SentencePiece writes this for a space.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

}  // namespace propane::formats
