// What `--data` names, as rows for a model.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "api/data_options.h"
#include "api/tokenizer_source.h"
#include "text/corpus.h"
#include "text/example_files.h"
#include "text/example_set.h"

namespace propane::api {

struct TrainingData {
  text::Windows train;
  std::optional<text::Windows> validation;
  std::string fingerprint;
  std::vector<int32_t> taught;  // The ids that end its replies, rows or documents.
};

// Its members throw Error. Each `seq` is the length that the user gave, if any.
class DataSource {
 public:
  // `tokenizer` and `model` must outlive it. `model` may be null for visit_rows alone.
  DataSource(std::filesystem::path path, DataOptions options, TokenizerSource& tokenizer,
             const ModelSource* model, Notify notify);

  TrainingData for_training(std::optional<int64_t> seq, double val_fraction);
  // All of a file. Of a folder, the first that it has of validation, test and training data.
  text::Windows for_evaluation(std::optional<int64_t> seq);
  // The rows of a file as they would be trained on, with the line of each.
  void visit_rows(std::optional<int64_t> seq,
                  const std::function<void(int64_t, text::Example&)>& visit);

  [[nodiscard]] bool has_rows() const { return files_.format == text::DataFormat::kRows; }
  // Every file that is read, or held out.
  [[nodiscard]] text::Paths paths() const;
  // Puts the chat template that was given in place of the tokenizer's own.
  void replace_template(formats::Files& files) const;

 private:
  struct RowPart {
    text::ExampleSet examples;
    text::ExampleCounts counts;
  };

  TrainingData split_text(int64_t seq, double val_fraction);
  text::Part read_text(const text::Paths& files);
  void choose_separator(const text::Paths& files);
  [[nodiscard]] std::vector<int32_t> document_break(const text::Tokens& tokens) const;

  TrainingData split_rows(std::optional<int64_t> seq, double val_fraction);
  RowPart read_rows(const text::Paths& files, std::optional<int64_t> seq);
  [[nodiscard]] int64_t fitting_seq(const RowPart& part) const;
  [[nodiscard]] std::string fingerprint(const text::ExampleCounts& counts) const;
  [[nodiscard]] std::optional<int32_t> end_of_reply() const;
  [[nodiscard]] text::ExampleMaker example_maker() const;
  [[nodiscard]] text::ChatSettings chat_settings() const;
  [[nodiscard]] std::string name_of(const text::Paths& files) const;

  std::filesystem::path path_;
  DataOptions options_;
  TokenizerSource& tokenizer_;
  const ModelSource* model_;
  Notify notify_;
  text::DataFiles files_;
  std::optional<std::string> given_template_;
  std::unique_ptr<text::Tokenizer> documents_;  // Null unless a separator parts the text.
};

}  // namespace propane::api
