#include "formats/model_file.h"

#include "base/error.h"
#include "formats/ane_checkpoint.h"
#include "formats/llama2c.h"

namespace propane::formats {

FlatModel open_model_file(const std::filesystem::path& path, const Notify& notify) {
  const WeightFile file(path);
  const std::string_view text = file.text();
  if (path.extension() == ".safetensors") {
    throw Error("{}: is only part of a model; give the folder that has its config.json",
                file.name());
  }
  if (text.starts_with("GGUF")) {
    throw Error("{}: is GGUF, which propane writes but does not read; give the Hugging Face folder",
                file.name());
  }
  if (text.starts_with("PK\x03\x04") || text.starts_with("\x80\x02\x8A")) {
    throw Error(
        "{}: is a PyTorch pickle or an archive; save it again with transformers, or with "
        "llama2.c's export.py",
        file.name());
  }
  return is_ane_checkpoint(file.bytes()) ? open_ane_checkpoint(file, notify) : open_llama2c(file);
}

}  // namespace propane::formats
