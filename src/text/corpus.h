// What `--data` names, as token ids.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "base/notice.h"
#include "text/tokenizer.h"
#include "text/tokens.h"

namespace propane::text {

struct Part {
  std::string source;  // For messages.
  Tokens tokens;
};

struct Corpus {
  Part train;
  std::optional<Part> validation;
};

// Reads a text file, a token file, a folder of text files, or a folder that brings its own split.
// `tokenizer` is called only for text. Throws Error, also for an id outside the vocabulary.
Corpus read_corpus(const std::filesystem::path& path,
                   const std::function<const Tokenizer&()>& tokenizer, int64_t vocab_size,
                   const Notify& notify = ignore_notice);

// Holds out the last `fraction` of a corpus that has no split of its own. 0 holds out nothing, and
// drops such a split.
Corpus split(Corpus corpus, double fraction);

// Throws Error unless each id is below `vocab_size`.
void check_vocabulary(const Part& part, int64_t vocab_size);

// Throws Error unless there are tokens enough for one whole window.
void check_length(const Part& part, int64_t seq);

}  // namespace propane::text
