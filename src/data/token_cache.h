// Tokenizes a large text once, a batch at a time, into a file that later runs map.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "base/cache_folder.h"
#include "base/notice.h"
#include "base/text_input.h"
#include "data/tokens.h"
#include "text/tokenizer.h"

namespace propane::data {

// Gives a text to the sink in pieces of whole characters. It may be called twice.
using TextSource = std::function<void(const TextSink&)>;

struct TokenCache {
  // If the folder cannot be written, the ids go to a temporary file.
  std::filesystem::path folder = cache_folder("tokens");
  // This much is encoded at a time. A text no longer than this is not worth a file.
  size_t batch_bytes = size_t{4} << 20;
  Notify notify = ignore_notice;
  // Beyond this size, the least recently used files are removed.
  uintmax_t max_bytes = 10'000'000'000;

  // Returns the ids of tokenizer.encode(the whole text). Throws Error, naming `source`.
  [[nodiscard]] Tokens encode(const std::string& source, const TextSource& text,
                              const text::Tokenizer& tokenizer) const;
};

// Reads a file of the cache: the ids, then their XXH3-64 with `key` as its seed. Returns nothing if
// the file is missing or damaged.
std::optional<Tokens> read_cached_tokens(const std::filesystem::path& path, uint64_t key,
                                         size_t id_bytes);

}  // namespace propane::data
