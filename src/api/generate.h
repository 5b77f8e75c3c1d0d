// Continues a text. Throws Error or DeviceError.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "api/device.h"
#include "generate/generate.h"

namespace propane::api {

struct GenerateOptions {
  std::string model;
  std::string tokenizer;
  std::string prompt;  // Empty stands for the BOS, or else a line end.
  DeviceOptions device;
  generate::Settings settings;
};

struct GenerateResult {
  std::vector<int32_t> ids;  // The new tokens only.
  std::string text;
  double tokens_per_s = 0;
};

// `on_text` gets the new text as it is made, in whole characters.
GenerateResult generate_text(const GenerateOptions& options, const Notify& notify = ignore_notice,
                             const std::function<void(const std::string&)>& on_text = {});

}  // namespace propane::api
