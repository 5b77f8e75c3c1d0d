// How `--data` is read.
#pragma once

#include <string>

namespace propane::commands {

struct DataOptions {
  bool mask_prompt = false;
  std::string chat_template;  // A file, "none", or empty for the tokenizer's own.
  std::string separator;      // Between the documents of plain text, or empty.
  bool as_version1 = false;   // For resuming a run of the first release: see text/version1.h.
};

}  // namespace propane::commands
