#include "api/data_source.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/text_input.h"
#include "text/documents.h"
#include "train/checksum.h"

namespace propane::api {
namespace {

constexpr std::string_view kNoTemplate = "none";
constexpr std::string_view kUsualSeparator = "<|endoftext|>";

}  // namespace

DataSource::DataSource(std::filesystem::path path, DataOptions options, TokenizerSource& tokenizer,
                       const ModelSource* model, Notify notify)
    : path_(std::move(path)),
      options_(std::move(options)),
      tokenizer_(tokenizer),
      model_(model),
      notify_(std::move(notify)),
      examples_(text::find_example_files(path_)) {
  if (!exists(path_)) throw Error("{}: does not exist; check the path", path_.string());
  if (!examples_ && options_.mask_prompt) {
    throw Error("--mask-prompt: {} is not JSONL, and so has no prompts; leave the flag out",
                path_.string());
  }
  if (examples_ && !options_.separator.empty()) {
    throw Error("--separator: each row of {} is a document already; leave the flag out",
                path_.string());
  }
  const std::string& name = options_.chat_template;
  if (name.empty() || name == kNoTemplate) return;
  given_template_ = text::read_template_file(name);
}

TrainingData DataSource::for_training(int64_t seq, double val_fraction) {
  if (!examples_) return split_text(seq, val_fraction);
  ExamplePart all = read_examples(examples_->train, seq);
  TrainingData data{all.rows, std::nullopt, std::move(all.fingerprint)};
  if (val_fraction == 0) return data;
  if (!examples_->validation.empty()) {
    data.validation = read_examples(examples_->validation, seq).rows;
    return data;
  }
  const int64_t rows = all.rows.size();
  const int64_t held = std::max<int64_t>(std::llround(static_cast<double>(rows) * val_fraction), 1);
  if (held >= rows) {
    throw Error(
        "{}: --val-fraction {} leaves none of its {} rows to train on; give more data, or lower "
        "it (0 for no validation)",
        path_.string(), val_fraction, rows);
  }
  data.train = all.rows.slice(0, rows - held);
  data.validation = all.rows.slice(rows - held, held);
  return data;
}

std::vector<text::Windows> DataSource::for_evaluation(int64_t seq) {
  std::vector<text::Windows> parts;
  if (examples_) {
    for (const text::Paths& files : {examples_->train, examples_->validation}) {
      if (!files.empty()) parts.push_back(read_examples(files, seq).rows);
    }
    return parts;
  }
  const text::Corpus corpus = read_text();
  text::check_length(corpus.train, seq);
  parts.emplace_back(corpus.train.tokens, seq);
  if (corpus.validation && corpus.validation->tokens.size() > seq) {
    parts.emplace_back(corpus.validation->tokens, seq);
  }
  return parts;
}

text::ExampleCounts DataSource::visit_rows(
    std::optional<int64_t> seq, const std::function<void(int64_t, const text::Example&)>& visit) {
  if (!examples_ || is_directory(path_)) {
    throw Error("--rows: {} is not a JSONL file; give one, or leave the flag out", path_.string());
  }
  return text::read_examples(examples_->train, example_maker(), seq, notify_, visit);
}

formats::Files DataSource::tokenizer_files() const {
  formats::Files files = tokenizer_.files();
  if (given_template_) files[text::kChatTemplateFile] = *given_template_;
  return files;
}

text::Corpus DataSource::read_text() {
  std::unique_ptr<text::Tokenizer> documents;
  bool has_text = false;
  const auto get_tokenizer = [&]() -> const text::Tokenizer& {
    has_text = true;
    if (options_.separator.empty()) {
      suggest_separator();
      return tokenizer_.get();
    }
    if (documents) return *documents;
    text::Frame frame = tokenizer_.get().frame();
    if (frame.before.empty() && frame.after.empty()) {
      const std::optional<int32_t> eos = end_of_text(chat_settings());
      if (!eos) {
        throw Error(
            "--separator: the tokenizer has no BOS or EOS to part documents with; leave the flag "
            "out, and the separator stays in the text");
      }
      frame.after = {*eos};
    }
    documents = text::split_into_documents(tokenizer_.get(), options_.separator, std::move(frame));
    return *documents;
  };
  text::Corpus corpus = text::read_corpus(path_, get_tokenizer, model_->config.vocab_size, notify_);
  if (!has_text) tokenizer_.forget_assumed_bytes();
  if (!options_.separator.empty() && !documents)
    notify_("--separator has no effect on token files");
  return corpus;
}

void DataSource::suggest_separator() {
  if (!is_regular_file(path_) || tokenizer_.get().find(kUsualSeparator) || tokenizer_.is_bytes() ||
      MappedFile(path_).text().substr(0, 1 << 16).find(kUsualSeparator) == std::string::npos) {
    return;
  }
  notify_(fmt::format(
      "{0}: has {1}, which this tokenizer spells out as text; to start a new document there, add "
      "--separator '{1}'",
      path_.string(), kUsualSeparator));
}

TrainingData DataSource::split_text(int64_t seq, double val_fraction) {
  text::Corpus corpus = read_text();
  text::check_length(corpus.train, seq);
  corpus = text::split(std::move(corpus), val_fraction);
  if (corpus.train.tokens.size() <= seq) {
    throw Error(
        "{}: --val-fraction {} leaves {} tokens to train on, too few for one window of {}; "
        "give more data, or lower --val-fraction or --seq-len",
        corpus.train.source, val_fraction, corpus.train.tokens.size(), seq + 1);
  }
  TrainingData data{{corpus.train.tokens, seq}, {}, train::fingerprint(corpus.train.tokens)};
  if (!corpus.validation) return data;
  if (corpus.validation->tokens.size() < 2) {
    throw Error(
        "{}: gives fewer than two tokens to validate on; give more data or a larger "
        "--val-fraction, or 0 for no validation",
        corpus.validation->source);
  }
  data.validation.emplace(corpus.validation->tokens, seq);
  return data;
}

DataSource::ExamplePart DataSource::read_examples(const text::Paths& files, int64_t seq) {
  std::vector<int32_t> ids;
  text::RowTable table;
  const text::ExampleCounts counts = text::read_examples(
      files, example_maker(), seq, notify_, [&](int64_t /*line*/, const text::Example& example) {
        if (!text::has_target(example)) return;
        ids.insert(ids.end(), example.ids.begin(), example.ids.end());
        table.is_target.insert(table.is_target.end(), example.is_target.begin(),
                               example.is_target.end());
        table.starts.push_back(std::ssize(ids));
      });
  const text::Part part{(files.size() == 1 ? files[0] : path_).string(),
                        text::Tokens(std::move(ids))};
  if (options_.mask_prompt && counts.with_prompt == 0) {
    throw Error(
        "--mask-prompt: the rows of {} are \"text\", and so have no prompts; leave the flag out",
        part.source);
  }
  if (part.tokens.size() == 0) {
    throw Error("{}: none of its {} rows has a target; {}", part.source, counts.rows,
                counts.cut > 0 ? "raise --seq-len, which cuts them before their replies"
                               : "give rows with some text, or with a message of the assistant");
  }
  text::check_vocabulary(part, model_->config.vocab_size);
  std::string fingerprint = fmt::format("{} rows, checksum {:016x}{}", counts.rows, counts.checksum,
                                        options_.mask_prompt ? ", with --mask-prompt" : "");
  if (const std::string source = chat_settings().source;
      counts.with_prompt > 0 && !source.empty()) {
    fingerprint += ", a chat template of " + train::fingerprint(std::as_bytes(std::span(source)));
  }
  return {{part.tokens, std::move(table), seq}, fingerprint};
}

text::ExampleMaker DataSource::example_maker() {
  const text::Tokenizer& tokenizer = tokenizer_.get();  // First, as it may settle on bytes.
  const text::ChatSettings settings = chat_settings();
  return {tokenizer, settings, end_of_text(settings), options_.mask_prompt};
}

text::ChatSettings DataSource::chat_settings() const {
  text::ChatSettings settings =
      text::ChatSettings::read(tokenizer_.files(), tokenizer_.path().parent_path().string());
  if (options_.chat_template.empty()) return settings;
  return {given_template_.value_or(""), "", options_.chat_template, settings.special_tokens};
}

// The tokenizer's, as in mlx-lm. GPT-2's files leave it to the model's config.
std::optional<int32_t> DataSource::end_of_text(const text::ChatSettings& settings) {
  const text::Tokenizer& tokenizer = tokenizer_.get();
  if (tokenizer_.is_bytes()) return std::nullopt;
  if (const auto named = settings.special_tokens.find("eos_token");
      named != settings.special_tokens.end()) {
    if (const std::optional<int32_t> id = tokenizer.find(named->second)) return id;
  }
  if (model_ != nullptr && tokenizer_.path().parent_path() == model_->folder &&
      !model_->config.special_tokens.eos.empty()) {
    return static_cast<int32_t>(model_->config.special_tokens.eos.front());
  }
  for (const char* usual : {"<|endoftext|>", "<|end_of_text|>", "</s>"}) {
    if (const std::optional<int32_t> id = tokenizer.find(usual)) return id;
  }
  return std::nullopt;
}

}  // namespace propane::api
