// llama2.c's tokenizer.bin: a SentencePiece vocabulary, as the longest piece's length and then each
// piece's score, length and bytes.
#pragma once

#include <optional>

#include "formats/hf_folder.h"
#include "formats/vocabulary.h"

namespace propane::formats {

// Returns the files of a Hugging Face folder, or none for byte_tokenizer_bin(). Throws Error if it
// is damaged, or does not have `vocab_size` pieces.
Files convert_tokenizer_bin(Bytes file, const std::string& source,
                            std::optional<int64_t> vocab_size = std::nullopt);

// Finds the tokenizer that lies beside a model's file, if one does.
std::optional<std::filesystem::path> find_tokenizer_bin(const std::filesystem::path& model,
                                                        int64_t vocab_size);
// Returns "a/b.tokenizer.bin" for "a/b.bin".
std::filesystem::path tokenizer_bin_for(std::filesystem::path model);

// Throws Error unless run.c can use the vocabulary.
std::string print_tokenizer_bin(const Vocabulary& vocabulary);
// Returns the nearest that run.c comes to a tokenizer in which a byte's id is its value.
std::string byte_tokenizer_bin();

}  // namespace propane::formats
