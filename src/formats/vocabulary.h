// A tokenizer in the plain terms that GGUF and llama2.c keep.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace propane::formats {

struct Vocabulary {
  // With GGUF's numbers.
  enum Role : int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

  struct Token {
    std::string text;  // As tokenizer.json spells it.
    Role role = kNormal;
    float score = 0;  // Of two merges, the one whose result scores higher comes first.
  };

  std::string source;         // The tokenizer's name in messages.
  std::vector<Token> tokens;  // One for each row of the embedding.
  bool byte_level = false;    // Or else SentencePiece's kind.
  // Of a byte-level tokenizer: "left right", and llama.cpp's name for how it splits a text.
  std::vector<std::string> merges;
  std::string splitting;
  bool adds_space = false;  // Before a text.
  bool composes = false;    // It puts a text in Unicode's NFC.

  std::optional<int64_t> bos, pad, unknown;
  // The ids that end a generated text. The first is the one that a chat template calls eos_token.
  std::vector<int64_t> ends;
  bool adds_bos = false;
  std::string chat_template;
};

// What SentencePiece writes for a space.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

}  // namespace propane::formats
