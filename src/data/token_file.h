// Token files: bare little-endian uint16 (llama2.c, nanoGPT, maderix/ANE), or with llm.c's header.
#pragma once

#include <filesystem>

#include "data/tokens.h"

namespace propane::data {

// Maps the file. Throws Error if it is empty, cut, or something else.
// Bare ids may be uint32 if the vocabulary needs that.
Tokens read_token_file(const std::filesystem::path& path, int64_t vocab_size);

}  // namespace propane::data
