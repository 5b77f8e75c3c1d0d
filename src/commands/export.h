// Writes a model for other tools, for `propane export` and the library alike.
#pragma once

#include "commands/found_model.h"
#include "formats/gguf.h"

namespace propane::commands {

struct ExportOptions {
  enum class Format { kHf, kGguf, kLlama2c };

  std::filesystem::path out;
  Format format = Format::kHf;
  std::optional<formats::GgmlType> dtype;  // The default is fp16 in GGUF, and fp32 elsewhere.
  bool overwrite = false;
};

struct ExportHooks {
  Notify notify;
  std::function<void()> on_writing;  // Until it is called, there are no files to remove.
  std::function<void(int64_t, int64_t)> on_progress;  // It gets the weights done and their total.
};

void add_export_flags(Command& command, ExportOptions& options);

// Returns the files that it wrote. Throws Error, and then leaves none, as when a hook throws.
std::vector<std::filesystem::path> export_model(const ModelParts& model,
                                                const ExportOptions& options,
                                                const ExportHooks& hooks);

}  // namespace propane::commands
