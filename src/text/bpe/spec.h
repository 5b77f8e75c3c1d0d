// What a tokenizer.json says, checked. Reading refuses every field whose effect propane lacks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "text/tokenizer.h"

namespace propane::text {

struct Merge {
  int32_t left;
  int32_t right;
  int32_t result;
};

struct AddedToken {
  int32_t id;
  std::string text;
  bool special;
  bool normalized;   // It is looked for in the normalized text, and not the raw one.
  bool single_word;  // It is not matched inside a word.
  bool lstrip;       // It swallows the white space before it.
  bool rstrip;
};

struct Normalizer {
  enum Kind { kNfc, kNfd, kNfkc, kNfkd, kPrepend, kReplace } kind;
  std::string from;
  std::string to;  // kPrepend adds this too.
};

// A pre-tokenizer. In this order, it turns spaces into `space`, starts each piece with `space` if
// it does not start so already, and splits.
struct Splitter {
  enum Prefix { kNever, kFirstPiece, kEveryPiece };
  std::string space = " ";
  Prefix prefix = kNever;
  std::string pattern;  // Each match, and each gap between two, is a piece. It may be empty.
  bool split_before_spaces = false;
};

struct DecoderStep {
  enum Kind { kByteLevel, kReplace, kByteFallback, kMetaspace, kStripFirst, kJoinWithSpaces } kind;
  std::string from;
  std::string to;
};

struct BpeSpec {
  std::vector<std::string> pieces;  // They are by id, as the file spells them; an unused id has "".
  std::vector<Merge> merges;        // They are in order of rank.
  std::vector<AddedToken> added;    // They may or may not be among the pieces.
  bool byte_level = false;
  bool byte_fallback = false;
  bool ignore_merges = false;  // A word that is a piece is taken whole.
  std::optional<int32_t> unknown;
  bool fuse_unknown = false;

  std::vector<Normalizer> normalizers;
  std::vector<Splitter> splitters;
  Frame frame;
  std::vector<DecoderStep> decoder;
};

// These throw Error.
BpeSpec read_bpe_spec(const Json& file);
// Reads a token's text and options, but not its id. `special` holds unless the entry says
// otherwise.
AddedToken read_added_token(const Json& entry, bool special = false);

}  // namespace propane::text
