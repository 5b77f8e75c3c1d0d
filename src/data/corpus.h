// Plain text and token files, as one run of token ids.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/notice.h"
#include "data/data_files.h"
#include "data/tokens.h"
#include "text/tokenizer.h"

namespace propane::data {

struct Part {
  std::string source;  // Messages name the part by this.
  Tokens tokens;
};

// Encodes the files one after another, each starting on a new line. Throws Error.
Part read_texts(const std::string& source, const Paths& files, const text::Tokenizer& tokenizer,
                const Notify& notify = ignore_notice);

// Reads a token file (.bin), or else encodes a short text as it is. Throws Error.
Tokens read_tokens(const std::filesystem::path& file,
                   const std::function<const text::Tokenizer&()>& tokenizer, int64_t vocab_size);

// Tells whether `part` occurs anywhere in the files' text.
bool texts_contain(const Paths& files, std::string_view part);

// Throws Error unless each id is below `vocab_size`.
void check_vocabulary(const Part& part, int64_t vocab_size);

// Throws Error unless there are tokens enough for one whole window.
void check_length(const Part& part, int64_t seq);

}  // namespace propane::data
