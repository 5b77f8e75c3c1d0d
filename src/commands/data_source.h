// What `--data` names, as rows for a model.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "commands/shared_flags.h"
#include "commands/tokenizer_source.h"
#include "data/corpus.h"
#include "data/example_files.h"
#include "data/example_set.h"

namespace propane::commands {

struct TrainingData {
  data::Windows train;
  std::optional<data::Windows> validation;
  std::string fingerprint;
  std::vector<int32_t> taught;  // These ids end the replies, rows or documents.
  // If the rows are chats, it has the first one's messages before its reply.
  std::optional<text::Chat> request;
};

// Its members throw Error. Each `seq` is the length that the user gave, if any.
class DataSource {
 public:
  // `tokenizer` and `model` must outlive it. `model` may be null for visit_rows alone.
  DataSource(std::filesystem::path path, DataOptions options, TokenizerSource& tokenizer,
             const ModelSource* model, Notify notify);

  // Has for_training validate on what is at `path`, and hold nothing else out.
  void validate_on(const std::filesystem::path& path);
  TrainingData for_training(std::optional<int64_t> seq, double val_fraction);
  // Lists the files of a folder's `split`: "train", "valid" or "test". Without one, it takes a
  // single file, or the first that a folder has of validation, test and training data.
  [[nodiscard]] data::Paths files_to_evaluate(const std::string& split) const;
  data::Windows for_evaluation(const data::Paths& files, std::optional<int64_t> seq);
  // Visits the rows of a file as they would be trained on, with the line of each.
  void visit_rows(std::optional<int64_t> seq,
                  const std::function<void(int64_t, data::Example&)>& visit);

  [[nodiscard]] bool has_rows() const { return files_.format == data::DataFormat::kRows; }
  // Lists every file that is read or held out.
  [[nodiscard]] data::Paths paths() const;
  // After for_training, these have the system prompt that all of its rows shared.
  [[nodiscard]] text::ChatSettings chat_settings() const;
  void write_chat_settings(formats::Files& files) const;

 private:
  struct RowPart {
    data::ExampleSet examples;
    data::ExampleCounts counts;
  };

  TrainingData split_text(int64_t seq, double val_fraction);
  data::Part read_text(const data::Paths& files);
  void choose_separator(const data::Paths& files);
  [[nodiscard]] std::vector<int32_t> document_break(const data::Tokens& tokens) const;

  TrainingData split_rows(std::optional<int64_t> seq, double val_fraction);
  RowPart read_rows(const data::Paths& files, std::optional<int64_t> seq);
  [[nodiscard]] int64_t fitting_seq(const RowPart& part) const;
  [[nodiscard]] std::string fingerprint(const data::ExampleCounts& counts) const;
  [[nodiscard]] std::optional<int32_t> end_of_reply() const;
  [[nodiscard]] data::ExampleMaker example_maker() const;
  [[nodiscard]] std::string name_of(const data::Paths& files) const;

  std::filesystem::path path_;
  std::filesystem::path val_path_;  // It is empty unless validate_on was called.
  DataOptions options_;
  TokenizerSource& tokenizer_;
  const ModelSource* model_;
  Notify notify_;
  data::DataFiles files_;
  std::string given_template_;
  std::optional<std::string> shared_system_;
  std::unique_ptr<text::Tokenizer> documents_;  // It is null unless a separator splits the text.
};

}  // namespace propane::commands
