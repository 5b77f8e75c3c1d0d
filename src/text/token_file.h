// Token files: bare little-endian uint16 (llama2.c, nanoGPT, maderix/ANE), or with llm.c's header.
#pragma once

#include <filesystem>

#include "text/tokens.h"

namespace propane::text {

// Maps the file. Throws Error if it is empty, cut, or something else.
Tokens read_token_file(const std::filesystem::path& path);

}  // namespace propane::text
