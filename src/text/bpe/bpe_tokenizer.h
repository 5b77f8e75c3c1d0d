// The Tokenizer for a BPE tokenizer.json.
#pragma once

#include <memory>
#include <string>

#include "text/bpe/spec.h"
#include "text/tokenizer.h"

namespace propane::text {

// Throws Error, naming `source`.
std::unique_ptr<Tokenizer> make_bpe_tokenizer(BpeSpec spec, const std::string& source,
                                              uint64_t fingerprint);

}  // namespace propane::text
