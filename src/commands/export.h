// Writes a model, or what it computes, for other tools. Nothing is left behind on failure.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/notice.h"
#include "formats/gguf.h"

namespace propane::commands {

struct OutputOptions {
  std::string model;
  std::string tokenizer;  // Empty for the model's own.
  std::filesystem::path out;
  int64_t seed = 0;
  bool overwrite = false;
};

struct OutputHooks {
  Notify notify = ignore_notice;
  // Until it is called, nothing on disk has changed.
  std::function<void()> on_start = [] {};
  // Gets the work done and its total. May throw, to stop.
  std::function<void(int64_t, int64_t)> on_progress = [](int64_t, int64_t) {};
};

enum class Format { kHf, kGguf, kLlama2c };

struct ExportOptions : OutputOptions {
  Format format = Format::kHf;
  std::optional<formats::GgmlType> dtype;  // Empty for fp16 in GGUF, and fp32 elsewhere.
};

// Returns the files written. Throws Error.
std::vector<std::filesystem::path> export_model(const ExportOptions& options,
                                                const OutputHooks& hooks = {});

struct LogitsOptions : OutputOptions {
  std::filesystem::path file;  // A text, or a token file.
};

// Writes [tokens, vocabulary] in fp32 as a .npy file, and returns that shape. Throws Error.
Shape write_logits(const LogitsOptions& options, const OutputHooks& hooks = {});

}  // namespace propane::commands
