#include "formats/folder_contents.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "formats/hf_folder.h"

namespace propane::formats {
namespace {

constexpr std::array kOtherToolsFiles = {
    "model.safetensors.index.json",
    "model*-of-*.safetensors",
    "consolidated*.safetensors",
    "pytorch_model*.bin",
    "pytorch_model.bin.index.json",
    "tf_model.h5",
    "flax_model.msgpack",
    "adapter_config.json",
    "adapter_model.*",
    "adapters.safetensors",
    "chat_template.json",
    "tekken.json",
    "additional_chat_templates/*.jinja",
};

}  // namespace

std::vector<std::string> model_file_names(const std::filesystem::path& folder) {
  std::vector<std::string> names(hf_file_names().begin(), hf_file_names().end());
  for (const std::filesystem::path below : {"", "additional_chat_templates"}) {
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(folder / below, absent)) {
      const std::string name = below / entry.path().filename();
      const auto fits = [&](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; };
      if (std::ranges::any_of(kOtherToolsFiles, fits)) names.push_back(name);
    }
  }
  return names;
}

}  // namespace propane::formats
