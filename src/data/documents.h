// Plain text that is many documents, with a separator between them.
#pragma once

#include <memory>
#include <string>

#include "text/tokenizer.h"

namespace propane::data {

// Encodes each document on its own, without the separator or the white space around it, and puts
// `frame` around each. `tokenizer` must outlive the result.
std::unique_ptr<text::Tokenizer> split_into_documents(const text::Tokenizer& tokenizer,
                                                      std::string separator, text::Frame frame);

}  // namespace propane::data
