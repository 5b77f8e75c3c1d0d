#include "commands/tokenizer_source.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"
#include "base/json.h"
#include "base/text_input.h"
#include "formats/hub/repository.h"
#include "formats/llama2c_tokenizer.h"
#include "model/family.h"
#include "model/presets.h"
#include "text/tokenizer_files.h"

namespace propane::commands {
namespace {

using formats::kGenerationFile;
using text::kTokenizerFile;

bool is_preset(const ModelSource& model) {
  return model.is_random() && model::find_preset(model.name);
}

Json parse_tokenizer_file(const formats::Files& files, const std::filesystem::path& path) {
  return Json::parse(files.at(kTokenizerFile), path.string(),
                     "give a tokenizer.json that transformers saved");
}

// A tokenizer that is not the model's own owes nothing to the model's architecture, unless
// transformers will insist on the architecture's class.
text::PairedClass paired_class(const ModelSource* model, bool is_own) {
  if (model == nullptr) return {};
  const model::Family& family = family_of(model->config);
  if (!is_own && !family.forces_tokenizer_class) return {};
  return {std::string(family.tokenizer_class), family.forces_tokenizer_class};
}

// This holds for every kind of tokenizer, including those that propane cannot run.
int64_t count_ids(const Json& file) {
  const Json vocab = file["model"]["vocab"];
  auto count = static_cast<int64_t>(vocab.is_array() ? vocab.items().size() : vocab.keys().size());
  for (const Json& token : file["added_tokens"].items()) {
    count = std::max(count, token["id"].integer(0, INT32_MAX) + 1);
  }
  return count;
}

}  // namespace

TokenizerSource::TokenizerSource(const std::string& name, const ModelSource* model,
                                 const Notify& notify, Rules rules)
    : notify_(notify), rules_(rules), is_named_(!name.empty()), is_bytes_(name == "bytes") {
  if (!is_named_) {
    model_name_ = model->name;
    files_ = model->tokenizer_files();
    path_ = model->tokenizer_path();
    const bool has_256 = model->config.vocab_size == text::kByteVocabulary;
    const bool is_old = rules == Rules::kTokenizerJsonAlone;
    is_bytes_ = !exists() && (model->is_random() || has_256 || is_old);
    assumes_bytes_ = is_bytes_ && !(is_old && has_256);
    owes_notice_ = is_bytes_ && !has_256;
  } else if (!is_bytes_) {
    const bool is_on_hub = !std::filesystem::exists(name) && formats::hub::is_repository_name(name);
    read_named(is_on_hub ? formats::hub::Repository(name, notify).fetch_tokenizer()
                         : std::filesystem::path(name));
  }
  if (is_bytes_) files_ = text::byte_tokenizer_files();
  if (files_.contains(kTokenizerFile)) load(model);
  if (model == nullptr || rules != Rules::kCurrent) return;

  if (is_named_) check_suits(*model);
  if (model->is_random()) return;
  // A trained model keeps its own end tokens and sampling settings under any tokenizer.
  files_.erase(kGenerationFile);
  if (model->folder && std::filesystem::exists(*model->folder / kGenerationFile)) {
    files_[kGenerationFile] = read_text(*model->folder / kGenerationFile);
  }
}

void TokenizerSource::read_named(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) {
    throw Error("--tokenizer {}: does not exist; give bytes, or a tokenizer.json or its folder",
                path.string());
  }
  path_ = is_directory(path) ? path / kTokenizerFile : path;
  if (extension_of(path_) == ".bin") {
    files_ = formats::convert_tokenizer_bin(MappedFile(path_).bytes(), path_.string());
    is_bytes_ = files_.empty();
    return;
  }
  if (path_.filename() == kTokenizerFile) {
    files_ = formats::read_tokenizer_files(path_.parent_path());
  }
  files_[kTokenizerFile] = read_text(path_);
  // Without one, transformers would take the tokenizer class that goes with the architecture.
  files_.try_emplace(text::kTokenizerConfigFile,
                     text::byte_tokenizer_files().at(text::kTokenizerConfigFile));
}

void TokenizerSource::load(const ModelSource* model) {
  const Json file = parse_tokenizer_file(files_, path_);
  try {
    spec_ = text::read_bpe_spec(file);
    tokenizer_ = text::make_tokenizer(*spec_, files_.at(kTokenizerFile), path_.string());
  } catch (const Error&) {
    // A kind that propane cannot run may still go with a token file, and is saved as it is.
    if (file["model"].is_null()) throw;
    refusal_ = std::current_exception();
    spec_.reset();
    size_ = count_ids(file);
    return;
  }
  if (rules_ == Rules::kCurrent &&
      text::resolve_tokenizer_files(files_, file, *spec_,
                                    paired_class(model, !is_named_ && !is_bytes_),
                                    path_.parent_path())) {
    spec_ = text::read_bpe_spec(parse_tokenizer_file(files_, path_));
    tokenizer_ = text::make_tokenizer(*spec_, files_.at(kTokenizerFile), path_.string());
  }
  size_ = tokenizer_->size();
}

// Added tokens may lie past the model's rows, as a padding token often does. A text that has one
// is refused when it is read.
void TokenizerSource::check_suits(const ModelSource& model) const {
  if (!spec_ || is_bytes_ || is_preset(model)) return;
  if (std::ssize(spec_->pieces) <= model.config.vocab_size) return;
  throw Error("{}: has {} tokens, and {} has only {}; {}", name(), size_, model.name,
              model.config.vocab_size,
              model.is_random() ? "raise its vocab_size" : "give the model's own tokenizer");
}

void TokenizerSource::resize_preset(ModelSource& model) const {
  if (is_named_ && is_preset(model) && rules_ == Rules::kCurrent) model.config.vocab_size = size_;
}

void TokenizerSource::forget_assumed_bytes() {
  if (!assumes_bytes_) return;
  is_bytes_ = owes_notice_ = false;
  std::erase_if(files_, [](const auto& file) { return file.first != kGenerationFile; });
  spec_.reset();
  tokenizer_.reset();
}

const text::Tokenizer& TokenizerSource::get() const {
  if (owes_notice_) {
    owes_notice_ = false;
    notify_("the model has no tokenizer, so each byte of text is a token");
  }
  if (tokenizer_) return *tokenizer_;
  if (refusal_) std::rethrow_exception(refusal_);
  if (exists()) {
    throw Error(
        "{}: is missing, and propane reads no other form of tokenizer; transformers writes it "
        "with AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
        path_.string());
  }
  throw Error("{}: has no tokenizer; give the one that made its training data as --tokenizer",
              model_name_);
}

std::optional<int32_t> TokenizerSource::named_token(const std::string& role) const {
  const auto names = chat_settings().special_tokens;
  const auto named = names.find(role);
  return tokenizer_ && named != names.end() ? tokenizer_->find(named->second) : std::nullopt;
}

std::vector<int32_t> TokenizerSource::encode_prompt(const std::string& prompt,
                                                    const model::SpecialTokens& special) const {
  std::vector<int32_t> ids = get().encode(prompt);
  // A prompt that spells out its BOS, as a rendered chat does, gets no second one.
  const std::vector<int32_t> start = get().frame().before;
  if (std::ranges::mismatch(start, ids).in1 != start.end()) {
    ids.insert(ids.begin(), start.begin(), start.end());
  }
  if (!ids.empty()) return ids;
  if (special.bos && !is_bytes_) return {static_cast<int32_t>(*special.bos)};
  ids = get().encode("\n");
  if (ids.empty()) throw Error("--prompt: gives no tokens; give some text to continue");
  return ids;
}

bool TokenizerSource::exists() const {
  return files_.contains(kTokenizerFile) || files_.contains("tokenizer.model") ||
         files_.contains("vocab.json");
}

std::string TokenizerSource::name() const {
  return is_bytes_ ? "--tokenizer bytes" : path_.string();
}

std::string TokenizerSource::fingerprint() const {
  if (is_bytes_) return "bytes";
  if (!files_.contains(kTokenizerFile)) return "none";
  if (rules_ == Rules::kTokenizerJsonAlone) return propane::fingerprint(MappedFile(path_).bytes());
  return propane::fingerprint(std::as_bytes(std::span(files_.at(kTokenizerFile))));
}

}  // namespace propane::commands
