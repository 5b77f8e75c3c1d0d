// Folds what a folder's other files say about its tokenizer into tokenizer.json.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>

#include "text/bpe/spec.h"

namespace propane::text {

inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr std::array kTokenRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                           "pad_token", "cls_token", "mask_token"};

// transformers pairs this class, if there is one, with the model's architecture.
struct PairedClass {
  std::string name;
  bool is_forced = false;  // It is taken whatever tokenizer_config.json names.
};

// transformers adds the tokens that the other files name, and its classes rebuild parts of
// tokenizer.json. This rewrites `files`, which are contents by name from `folder`, so that
// tokenizer.json alone decides the ids and transformers takes it as it is. A file that needs no
// change keeps its bytes. `file` is tokenizer.json as it is now, and `spec` is what it says.
// Returns whether tokenizer.json changed. Throws Error.
bool resolve_tokenizer_files(std::map<std::string, std::string>& files, const Json& file,
                             const BpeSpec& spec, const PairedClass& paired,
                             const std::filesystem::path& folder);

}  // namespace propane::text
