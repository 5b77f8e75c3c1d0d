#include "model/family.h"

namespace propane::model {

Family llama(), qwen2(), qwen3(), gpt2();

const std::map<Architecture, Family>& families() {
  static const std::map<Architecture, Family> kFamilies = {
      {Architecture::kLlama, llama()},
      {Architecture::kQwen2, qwen2()},
      {Architecture::kQwen3, qwen3()},
      {Architecture::kGpt2, gpt2()},
  };
  return kFamilies;
}

}  // namespace propane::model
