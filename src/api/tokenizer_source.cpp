#include "api/tokenizer_source.h"

#include "base/error.h"
#include "base/json.h"
#include "text/text_file.h"

namespace propane::api {
namespace {

constexpr const char* kMainFile = "tokenizer.json";
constexpr const char* kConfigFile = "tokenizer_config.json";

bool has_vocabulary(const formats::Files& files) {
  return files.contains(kMainFile) || files.contains("tokenizer.model") ||
         files.contains("vocab.json");
}

}  // namespace

TokenizerSource::TokenizerSource(const std::string& name, const ModelSource* model, Notify notify)
    : notify_(std::move(notify)), is_bytes_(name == "bytes") {
  if (is_bytes_) return;
  if (!name.empty()) {
    read_named(name);
    return;
  }
  if (model->folder) {
    path_ = *model->folder / kMainFile;
    files_ = formats::read_tokenizer_files(*model->folder);
  }
  is_bytes_ = !has_vocabulary(files_) && model->config.vocab_size == text::kByteVocabulary;
}

void TokenizerSource::read_named(const std::filesystem::path& path) {
  if (!exists(path)) {
    throw Error("--tokenizer {}: does not exist; give bytes, or a tokenizer.json or its folder",
                path.string());
  }
  path_ = is_directory(path) ? path / kMainFile : path;
  if (path_.filename() == kMainFile) files_ = formats::read_tokenizer_files(path_.parent_path());
  const std::string& text = files_[kMainFile] = text::read_text(path_);
  const Json model = Json::parse(text, path_.string(), "give a tokenizer.json")["model"];
  if (model.is_null()) model.refuse("so this is not a tokenizer");
  // Without one, transformers would take the tokenizer class that goes with the architecture.
  files_.try_emplace(kConfigFile, text::byte_tokenizer_files().at(kConfigFile));
}

const text::Tokenizer& TokenizerSource::get() {
  if (tokenizer_) return *tokenizer_;
  if (files_.contains(kMainFile)) {
    tokenizer_ = text::parse_tokenizer(files_.at(kMainFile), path_.string());
  } else if (has_vocabulary(files_)) {
    throw Error(
        "{}: is missing, and propane reads no other form of tokenizer; use a token file "
        "(.bin), or pass --tokenizer bytes",
        path_.string());
  } else {
    if (!is_bytes_) notify_("the model has no tokenizer, so each byte of text is a token");
    is_bytes_ = true;
    tokenizer_ = text::make_byte_tokenizer();
  }
  return *tokenizer_;
}

text::Corpus TokenizerSource::read_corpus(const std::filesystem::path& data, int64_t vocab_size) {
  return text::read_corpus(data, [this]() -> const text::Tokenizer& { return get(); }, vocab_size);
}

formats::Files TokenizerSource::files() const {
  return is_bytes_ ? text::byte_tokenizer_files() : files_;
}

}  // namespace propane::api
