// What `--tokenizer` names, or else the model's own tokenizer, or else bytes.
#pragma once

#include <memory>
#include <string>

#include "api/model_source.h"
#include "formats/hf_folder.h"
#include "text/corpus.h"

namespace propane::api {

class TokenizerSource {
 public:
  // `name` may be empty, and then `model` may not be null.
  TokenizerSource(const std::string& name, const ModelSource* model, Notify notify);

  // Token files need no tokenizer, so one that propane cannot run is refused only here.
  const text::Tokenizer& get();

  // With the BOS that transformers would add. Never empty: with no text, the model's BOS stands
  // alone, or else a line end.
  std::vector<int32_t> encode_prompt(const std::string& prompt,
                                     const model::SpecialTokens& special);
  // Those that end a generated text: generation_config.json's, or else the model's. After get().
  [[nodiscard]] std::vector<int64_t> end_ids(const model::SpecialTokens& special) const;

  // These tell what goes with a model trained on what has been read.
  [[nodiscard]] bool is_bytes() const { return is_bytes_; }
  [[nodiscard]] formats::Files files() const;
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }  // Or empty.

 private:
  void read_named(const std::filesystem::path& path);

  Notify notify_;
  std::filesystem::path path_;  // Of tokenizer.json, whether or not it is there.
  formats::Files files_;
  bool is_bytes_ = false;
  std::unique_ptr<text::Tokenizer> tokenizer_;
};

}  // namespace propane::api
