#include "commands/data_source.h"

#include <algorithm>
#include <cmath>

#include "base/checksum.h"
#include "base/error.h"
#include "base/staged_folder.h"
#include "commands/endings.h"
#include "data/documents.h"
#include "data/token_file.h"
#include "data/version1.h"

namespace propane::commands {
namespace {

using data::DataFormat;
using Kind = data::Row::Kind;

constexpr std::string_view kUsualSeparator = "<|endoftext|>";
// A run's best step and its patience mean nothing on other data, so its fingerprint covers that.
constexpr const char* kValidatedOn = ", with a --val-data of ";
// By default, a longer document goes on in further windows of this length.
constexpr int64_t kDocumentSeq = 1024;
constexpr int64_t kTokensSearched = 1 << 22;

bool has_prompts(const data::ExampleCounts& counts) {
  return counts.kinds.size() > counts.kinds.count(Kind::kDocument);
}

}  // namespace

DataSource::DataSource(std::filesystem::path path, DataOptions options, TokenizerSource& tokenizer,
                       const ModelSource* model, Notify notify)
    : path_(std::move(path)),
      options_(std::move(options)),
      tokenizer_(tokenizer),
      model_(model),
      notify_(std::move(notify)) {
  if (!exists(path_)) throw Error("{}: does not exist; check the path", path_.string());
  files_ =
      options_.as_version1 ? data::version1::find_data_files(path_) : data::find_data_files(path_);
  const auto refuse = [&](bool is_given, const char* flag, const char* cause) {
    if (is_given) throw Error("{}: {} {}; leave the flag out", flag, path_.string(), cause);
  };
  const bool has_separator = !options_.separator.empty();
  refuse(options_.mask_prompt && !has_rows(), "--mask-prompt",
         "is not rows of JSON or CSV, and so has no prompts");
  refuse(has_separator && has_rows(), "--separator", "has rows, and each is a document already");
  refuse(has_separator && files_.format == DataFormat::kTokens && !options_.as_version1,
         "--separator", "has tokens, and no text to part");
  if (!options_.chat_template.empty())
    given_template_ = text::read_template_file(options_.chat_template);
}

void DataSource::validate_on(const std::filesystem::path& path) {
  const data::DataFiles found = data::find_data_files(path);
  if (found.format != files_.format) {
    constexpr const char* kForms[] = {"tokens", "rows", "plain text"};
    throw Error("--val-data {}: has {}, and {} has {}; give both in one form", path.string(),
                kForms[static_cast<int>(found.format)], path_.string(),
                kForms[static_cast<int>(files_.format)]);
  }
  val_path_ = path;
  files_.validation = !found.validation.empty() ? found.validation
                      : !found.test.empty()     ? found.test
                                                : found.train;
  for (const std::filesystem::path& file : files_.validation) {
    if (std::ranges::any_of(files_.train,
                            [&](const auto& other) { return same_file(file, other); })) {
      return notify_(fmt::format("{} is trained on too, so val_loss will not show overfitting",
                                 file.string()));
    }
  }
}

TrainingData DataSource::for_training(std::optional<int64_t> seq, double val_fraction) {
  if (files_.train.empty()) {
    throw Error("{}: has only held-out files, such as {}; add one with train in its name",
                path_.string(), paths().front().filename().string());
  }
  if (val_fraction == 0 && val_path_.empty()) files_.validation.clear();
  if (has_rows()) return split_rows(seq, val_fraction);
  return split_text(model_->sequence_length(seq, ignore_notice), val_fraction);
}

data::Paths DataSource::files_to_evaluate(const std::string& split) const {
  if (!split.empty()) {
    const data::Paths& files = split == "train"   ? files_.train
                               : split == "valid" ? files_.validation
                                                  : files_.test;
    if (is_directory(path_) && !files.empty()) return files;
    throw Error(
        "--split {0}: {1} is not a folder with {0} in the name of a file; give one, or leave the "
        "flag out",
        split, path_.string());
  }
  const data::Paths& held_out = !files_.validation.empty() ? files_.validation : files_.test;
  const data::Paths& files = held_out.empty() ? files_.train : held_out;
  if (files.size() < paths().size()) {
    notify_(fmt::format("scoring the held-out {}{}", files[0].string(),
                        files.size() > 1 ? fmt::format(" and {} more", files.size() - 1) : ""));
  }
  return files;
}

data::Windows DataSource::for_evaluation(const data::Paths& files, std::optional<int64_t> seq) {
  if (has_rows()) {
    const RowPart part = read_rows(files, seq);
    return part.examples.windows(seq.value_or(fitting_seq(part)));
  }
  choose_separator(paths());
  const data::Part part = read_text(files);
  const int64_t length = model_->sequence_length(seq, ignore_notice);
  data::check_length(part, files == files_.train ? length : 1);
  return {part.tokens, length};
}

void DataSource::visit_rows(std::optional<int64_t> seq,
                            const std::function<void(int64_t, data::Example&)>& visit) {
  if (!has_rows() || is_directory(path_)) {
    throw Error("--rows: {} is not a file of JSON or CSV; give one, or leave the flag out",
                path_.string());
  }
  const data::LengthLimit limit =
      seq ? data::LengthLimit{*seq, true, "--seq-len"} : data::LengthLimit{};
  data::read_examples(files_.train, example_maker(), limit, notify_, visit);
}

data::Paths DataSource::paths() const {
  data::Paths all;
  for (const data::Paths& part : {files_.train, files_.validation, files_.test}) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

void DataSource::write_chat_settings(formats::Files& files) const {
  if (shared_system_) text::write_system_prompt(*shared_system_, files);
  if (given_template_.empty()) return;
  std::erase_if(files, [](const auto& file) { return file.first.ends_with(".jinja"); });
  files[text::kChatTemplateFile] = given_template_;
}

TrainingData DataSource::split_text(int64_t seq, double val_fraction) {
  choose_separator(paths());
  data::Part train = read_text(files_.train);
  data::check_length(train, seq);
  // Without a tokenizer, a model of 256 tokens is taken to read bytes.
  if (files_.format == DataFormat::kTokens && !tokenizer_.exists() && !options_.as_version1 &&
      model_->config.vocab_size == text::kByteVocabulary &&
      exists(files_.train[0].parent_path() / "meta.pkl")) {
    throw Error(
        "{}: the meta.pkl beside it numbers its own characters, which this model would write as "
        "bytes; train on the text itself, or give the --tokenizer that these ids belong to",
        train.source);
  }
  std::optional<data::Part> validation;
  if (!files_.validation.empty()) {
    validation = read_text(files_.validation);
  } else if (val_fraction > 0) {
    const data::Tokens all = train.tokens;
    const auto kept = static_cast<int64_t>(static_cast<double>(all.size()) * (1 - val_fraction));
    train.tokens = all.slice(0, kept);
    validation = {train.source, all.slice(kept, all.size() - kept)};
  }
  if (train.tokens.size() <= seq) {
    throw Error(
        "{}: --val-fraction {} leaves {} tokens to train on, too few for one window of {}; "
        "give more data, or lower --val-fraction or --seq-len",
        train.source, val_fraction, train.tokens.size(), seq + 1);
  }
  TrainingData data{
      {train.tokens, seq}, {}, data::fingerprint(train.tokens), document_break(train.tokens)};
  if (!validation) return data;
  if (validation->tokens.size() < 2) {
    throw Error(
        "{}: gives fewer than two tokens to validate on; give more data or a larger "
        "--val-fraction, or 0 for no validation",
        validation->source);
  }
  data.validation.emplace(validation->tokens, seq);
  if (!val_path_.empty()) data.fingerprint += kValidatedOn + data::fingerprint(validation->tokens);
  return data;
}

data::Part DataSource::read_text(const data::Paths& files) {
  data::Part part{name_of(files)};
  if (files_.format == DataFormat::kTokens) {
    tokenizer_.forget_assumed_bytes();
    part.tokens = data::read_token_file(files[0], model_->config.vocab_size);
  } else {
    part =
        data::read_texts(part.source, files, documents_ ? *documents_ : tokenizer_.get(), notify_);
  }
  data::check_vocabulary(part, model_->config.vocab_size);
  return part;
}

void DataSource::choose_separator(const data::Paths& files) {
  if (files_.format != DataFormat::kText) return;
  const bool is_given = !options_.separator.empty();
  if (!is_given && (tokenizer_.is_bytes() || options_.as_version1)) return;
  const std::string separator = is_given ? options_.separator : std::string(kUsualSeparator);
  if (!options_.as_version1 && !data::texts_contain(files, separator)) {
    if (!is_given) return;
    throw Error(
        "--separator: {} has no '{}', and so would be one document; give the text that "
        "parts its documents, with real line ends for any \\n",
        path_.string(), separator);
  }
  const text::Tokenizer& tokenizer = tokenizer_.get();
  if (!is_given && tokenizer.find(separator)) return;  // It parts the documents as it stands.
  text::Frame frame = tokenizer.frame();
  if (frame.before.empty() && frame.after.empty()) {
    const std::optional<int32_t> eos = end_of_text(model_, tokenizer_);
    if (!eos && !is_given) return;
    if (!eos) {
      throw Error(
          "--separator: the tokenizer has no BOS or EOS to part documents with; leave the flag "
          "out, and the separator stays in the text");
    }
    frame.after = {*eos};
  }
  documents_ = data::split_into_documents(tokenizer, separator, std::move(frame));
}

// Finds the token between the first documents, if any. llama2.c's data has only a BOS there.
std::vector<int32_t> DataSource::document_break(const data::Tokens& tokens) const {
  if (tokenizer_.spec() == nullptr) return {};
  std::vector<int32_t> start(std::min(tokens.size() - 1, kTokensSearched));
  tokens.copy(1, start);
  const text::Frame frame = tokenizer_.get().frame();
  for (const std::optional<int32_t> id :
       {end_of_text(model_, tokenizer_), tokenizer_.get().find(kUsualSeparator),
        frame.before.empty() ? tokenizer_.named_token("bos_token") : frame.before.front()}) {
    if (id && std::ranges::count(start, *id) > 0) return {*id};
  }
  return {};
}

TrainingData DataSource::split_rows(std::optional<int64_t> seq, double val_fraction) {
  const RowPart all = read_rows(files_.train, seq);
  const std::string trained = fingerprint(all.counts);
  // Validation must see the prompts that the saved model will.
  if (!options_.as_version1) shared_system_ = all.counts.system;
  std::optional<RowPart> validation;
  if (!files_.validation.empty()) validation = read_rows(files_.validation, seq);
  const int64_t length =
      seq.value_or(std::max(fitting_seq(all), validation ? fitting_seq(*validation) : 1));

  const int64_t rows = all.examples.size();
  const int64_t held =
      validation || val_fraction == 0
          ? 0
          : std::max<int64_t>(std::llround(static_cast<double>(rows) * val_fraction), 1);
  if (held >= rows) {
    throw Error(
        "{}: --val-fraction {} leaves none of its {} rows to train on; give more data, or lower "
        "it (0 for no validation)",
        path_.string(), val_fraction, rows);
  }
  const std::vector<bool> is_held =
      options_.as_version1 ? data::version1::hold_out(rows, held) : data::spread_evenly(rows, held);
  TrainingData data{all.examples.windows(length, is_held, false), {}, trained};
  if (held > 0) data.validation = all.examples.windows(length, is_held, true);
  if (validation) data.validation = validation->examples.windows(length);
  if (!val_path_.empty()) data.fingerprint += kValidatedOn + fingerprint(validation->counts);

  const std::set<Kind>& kinds = all.counts.kinds;
  const auto teach = [&](std::optional<int32_t> id) {
    if (id) data.taught.push_back(*id);
  };
  if (kinds.contains(Kind::kChat)) teach(end_of_reply());
  if (kinds.size() > kinds.count(Kind::kChat)) teach(end_of_text(model_, tokenizer_));
  if (kinds.contains(Kind::kChat)) data.request = all.counts.first_request;
  if (kinds == std::set{Kind::kTokens}) tokenizer_.forget_assumed_bytes();
  return data;
}

DataSource::RowPart DataSource::read_rows(const data::Paths& files, std::optional<int64_t> seq) {
  RowPart part;
  part.counts = data::read_examples(
      files, example_maker(),
      {seq.value_or(model_->config.max_positions), seq.has_value(), "--seq-len"}, notify_,
      [&](int64_t /*line*/, const data::Example& example) { part.examples.add(example); });
  const data::Part tokens{name_of(files), part.examples.finish()};
  if (options_.mask_prompt && !has_prompts(part.counts)) {
    throw Error(
        "--mask-prompt: the rows of {} are \"text\", and so have no prompts; leave the flag out",
        tokens.source);
  }
  if (part.examples.size() == 0) {
    throw Error("{}: none of its {} rows has a target; {}", tokens.source, part.counts.rows,
                part.counts.cut > 0
                    ? "raise --seq-len, which cuts them before their replies"
                    : "give rows with some text, or with a message of the assistant");
  }
  data::check_vocabulary(tokens, model_->config.vocab_size);
  return part;
}

int64_t DataSource::fitting_seq(const RowPart& part) const {
  return part.examples.fitting_seq(std::min(kDocumentSeq, model_->config.max_positions));
}

// Checkpoints hold this text, so its form must not change.
std::string DataSource::fingerprint(const data::ExampleCounts& counts) const {
  std::string text = fmt::format("{} rows, checksum {:016x}{}", counts.rows, counts.checksum,
                                 options_.mask_prompt ? ", with --mask-prompt" : "");
  const text::ChatSettings chat = chat_settings();
  if (has_prompts(counts) && !chat.source.empty()) {
    const std::string source = chat.source + chat.system.value_or("");
    text += ", a chat template of " + propane::fingerprint(std::as_bytes(std::span(source)));
  }
  return text;
}

std::optional<int32_t> DataSource::end_of_reply() const {
  const text::ChatSettings settings = chat_settings();
  const std::optional<std::string> tail = data::text_after_reply(text::ChatTemplate(settings));
  const std::vector<text::AddedToken>& added = tokenizer_.spec()->added;
  if (!tail || added.empty()) return std::nullopt;  // Bytes, for one, have no token to end with.
  std::optional<int32_t> ordinary;  // Some tokenizers do not mark their end token as special.
  for (const int32_t id : tokenizer_.get().encode(*tail)) {
    const auto token = std::ranges::find(added, id, &text::AddedToken::id);
    if (token == added.end() || text::jinja::strip_left(token->text).empty()) continue;
    if (token->special) return id;
    ordinary = id;
  }
  if (ordinary || options_.as_version1) return ordinary;
  throw Error(
      "{}: this chat template ends a reply with no special token, so the model would never learn "
      "to stop; give a --chat-template that writes {{{{ eos_token }}}} after each reply",
      settings.origin);
}

data::ExampleMaker DataSource::example_maker() const {
  if (tokenizer_.spec() != nullptr) static_cast<void>(tokenizer_.get());  // Threads may not notify.
  return {[this]() -> const text::Tokenizer& { return tokenizer_.get(); },
          {chat_settings(), end_of_text(model_, tokenizer_), options_.mask_prompt,
           options_.as_version1}};
}

text::ChatSettings DataSource::chat_settings() const {
  text::ChatSettings settings = tokenizer_.chat_settings();
  if (!options_.chat_template.empty())
    settings.replace_template(given_template_, options_.chat_template);
  if (options_.system) settings.system = options_.system;
  if (shared_system_) settings.system = shared_system_;
  return settings;
}

std::string DataSource::name_of(const data::Paths& files) const {
  if (files.size() == 1) return files[0].string();
  return (files == files_.validation && !val_path_.empty() ? val_path_ : path_).string();
}

}  // namespace propane::commands
