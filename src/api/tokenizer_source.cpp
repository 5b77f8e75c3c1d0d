#include "api/tokenizer_source.h"

#include "base/error.h"
#include "base/json.h"
#include "base/text_input.h"
#include "formats/hub/repository.h"
#include "formats/llama2c_tokenizer.h"
#include "text/utf8.h"

namespace propane::api {
namespace {

constexpr const char* kMainFile = "tokenizer.json";
constexpr const char* kConfigFile = "tokenizer_config.json";
constexpr const char* kGenerationFile = "generation_config.json";

bool has_vocabulary(const formats::Files& files) {
  return files.contains(kMainFile) || files.contains("tokenizer.model") ||
         files.contains("vocab.json");
}

}  // namespace

TokenizerSource::TokenizerSource(const std::string& name, const ModelSource* model, Notify notify)
    : notify_(std::move(notify)), is_bytes_(name == "bytes") {
  if (is_bytes_) return;
  if (!name.empty()) {
    const bool is_on_hub = !std::filesystem::exists(name) && formats::hub::is_repository_name(name);
    read_named(is_on_hub ? formats::hub::Repository(name, notify_).fetch_tokenizer()
                         : std::filesystem::path(name));
    return;
  }
  files_ = model->tokenizer_files();
  path_ = model->tokenizer_path();
  is_bytes_ = !has_vocabulary(files_) && model->config.vocab_size == text::kByteVocabulary;
}

void TokenizerSource::read_named(const std::filesystem::path& path) {
  if (!exists(path)) {
    throw Error("--tokenizer {}: does not exist; give bytes, or a tokenizer.json or its folder",
                path.string());
  }
  path_ = is_directory(path) ? path / kMainFile : path;
  if (extension_of(path_) == ".bin") {
    files_ = formats::convert_tokenizer_bin(MappedFile(path_).bytes(), path_.string());
    is_bytes_ = files_.empty();
    return;
  }
  if (path_.filename() == kMainFile) files_ = formats::read_tokenizer_files(path_.parent_path());
  const std::string& text = files_[kMainFile] = read_text(path_);
  try {
    tokenizer_ = text::parse_tokenizer(text, path_.string());
  } catch (const Error&) {
    // A kind that propane cannot run may still go with a token file.
    if (Json::parse(text, path_.string(), "give a tokenizer.json")["model"].is_null()) throw;
  }
  // Without one, transformers would take the tokenizer class that goes with the architecture.
  files_.try_emplace(kConfigFile, text::byte_tokenizer_files().at(kConfigFile));
}

const text::Tokenizer& TokenizerSource::get() {
  if (tokenizer_) return *tokenizer_;
  if (files_.contains(kMainFile)) {
    tokenizer_ = text::parse_tokenizer(files_.at(kMainFile), path_.string());
  } else if (has_vocabulary(files_)) {
    throw Error(
        "{}: is missing, and propane reads no other form of tokenizer; transformers writes it "
        "with AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
        path_.string());
  } else {
    if (!is_bytes_) notify_("the model has no tokenizer, so each byte of text is a token");
    is_bytes_ = true;
    tokenizer_ = text::make_byte_tokenizer();
  }
  return *tokenizer_;
}

std::vector<int32_t> TokenizerSource::encode_prompt(const std::string& prompt,
                                                    const model::SpecialTokens& special) {
  if (text::valid_utf8_prefix(prompt) < prompt.size()) {
    throw Error("--prompt: is not UTF-8 text; set the terminal to UTF-8");
  }
  std::vector<int32_t> ids = get().frame().before;
  for (const int32_t id : get().encode(prompt)) ids.push_back(id);
  if (!ids.empty()) return ids;
  if (special.bos && !is_bytes_) return {static_cast<int32_t>(*special.bos)};
  ids = get().encode("\n");
  if (ids.empty()) throw Error("--prompt: gives no tokens; give some text to continue");
  return ids;
}

std::vector<int64_t> TokenizerSource::end_ids(const model::SpecialTokens& special) const {
  if (is_bytes_) return {};  // The model's id would be an ordinary character.
  const auto file = files_.find(kGenerationFile);
  if (file == files_.end()) return special.eos;
  const Json eos = Json::parse(file->second, (path_.parent_path() / kGenerationFile).string(),
                               "correct or remove the file")["eos_token_id"];
  if (eos.is_null()) return special.eos;
  std::vector<int64_t> ids;
  for (const Json& id : eos.is_array() ? eos.items() : std::vector{eos})
    ids.push_back(id.integer());
  return ids;
}

formats::Files TokenizerSource::files() const {
  return is_bytes_ ? text::byte_tokenizer_files() : files_;
}

}  // namespace propane::api
