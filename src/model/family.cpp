#include "model/family.h"

namespace propane::model {

Family llama(), qwen2(), qwen3(), gpt2(), mistral(), gemma3(), lfm2();

const std::map<Architecture, Family>& families() {
  static const std::map<Architecture, Family> kFamilies = {
      {Architecture::kLlama, llama()},     {Architecture::kQwen2, qwen2()},
      {Architecture::kQwen3, qwen3()},     {Architecture::kGpt2, gpt2()},
      {Architecture::kMistral, mistral()}, {Architecture::kGemma3, gemma3()},
      {Architecture::kLfm2, lfm2()},
  };
  return kFamilies;
}

}  // namespace propane::model
