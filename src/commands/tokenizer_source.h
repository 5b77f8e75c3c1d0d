// What `--tokenizer` names, or else the model's own tokenizer.
#pragma once

#include <exception>
#include <memory>
#include <string>

#include "commands/model_source.h"
#include "formats/hf_folder.h"
#include "text/bpe/spec.h"
#include "text/chat_settings.h"

namespace propane::commands {

// Its members throw Error.
class TokenizerSource {
 public:
  enum class Rules {
    kCurrent,
    // This resumes a run that an earlier release stored. No file but tokenizer.json decides the
    // ids, any model without a tokenizer reads bytes, and a preset keeps its vocabulary.
    kTokenizerJsonAlone,
  };

  // `name` may be empty, and then `model` may not be null. A model with no tokenizer is assumed to
  // read bytes if its weights are random or it has 256 tokens.
  TokenizerSource(const std::string& name, const ModelSource* model, const Notify& notify,
                  Rules rules = Rules::kCurrent);

  // Gives a preset the vocabulary of the tokenizer that was named. Other models stay as they are.
  void resize_preset(ModelSource& model) const;
  // Call this for a model whose data came as ids, which need not be bytes. If bytes were only
  // assumed, there is no tokenizer from here on.
  void forget_assumed_bytes();

  // Token files need no tokenizer, so the lack of one that propane can run is refused only here.
  [[nodiscard]] const text::Tokenizer& get() const;
  // Returns what tokenizer.json says, or null if there is no tokenizer that propane can run.
  [[nodiscard]] const text::BpeSpec* spec() const { return spec_ ? &*spec_ : nullptr; }
  [[nodiscard]] text::ChatSettings chat_settings() const {
    return text::ChatSettings::read(files_, path_.parent_path().string());
  }
  // Returns the id of the token that the files give a role, such as "eos_token".
  [[nodiscard]] std::optional<int32_t> named_token(const std::string& role) const;

  // Returns the ids that training gives the same text, without an EOS. They are never empty: with
  // no text, the model's BOS stands alone, or else a line end.
  [[nodiscard]] std::vector<int32_t> encode_prompt(const std::string& prompt,
                                                   const model::SpecialTokens& special) const;

  // Tells whether there is a tokenizer at all, though propane may not be able to run it.
  [[nodiscard]] bool exists() const;
  [[nodiscard]] bool is_bytes() const { return is_bytes_; }
  [[nodiscard]] bool is_named() const { return is_named_; }  // `--tokenizer` named it.
  [[nodiscard]] Rules rules() const { return rules_; }
  // Returns generation_config.json and the files to save, which give transformers the same ids.
  [[nodiscard]] const formats::Files& files() const { return files_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }  // It may be empty.
  [[nodiscard]] std::string name() const;  // Messages use this name.
  // A checkpoint stores this: "bytes", "none", or a checksum of whatever decides the ids.
  [[nodiscard]] std::string fingerprint() const;

 private:
  void read_named(const std::filesystem::path& path);
  void load(const ModelSource* model);
  void check_suits(const ModelSource& model) const;

  Notify notify_;
  Rules rules_;
  bool is_named_;
  bool is_bytes_;
  bool assumes_bytes_ = false;
  mutable bool owes_notice_ = false;  // It is due only if a text is read.
  std::string model_name_;
  std::filesystem::path path_;  // This names tokenizer.json, whether or not it exists.
  formats::Files files_;
  int64_t size_ = 0;  // This is one more than the largest id.
  std::optional<text::BpeSpec> spec_;
  std::shared_ptr<const text::Tokenizer> tokenizer_;
  std::exception_ptr refusal_;  // This says why propane cannot run tokenizer.json.
};

}  // namespace propane::commands
