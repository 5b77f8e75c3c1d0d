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
#include "text/windows.h"

namespace propane::api {

struct TrainingData {
  text::Windows train;
  std::optional<text::Windows> validation;
  std::string fingerprint;
};

// Its members throw Error.
class DataSource {
 public:
  // `tokenizer` and `model` must outlive it. `model` may be null for visit_rows alone.
  DataSource(std::filesystem::path path, DataOptions options, TokenizerSource& tokenizer,
             const ModelSource* model, Notify notify);

  TrainingData for_training(int64_t seq, double val_fraction);
  // All of it, with no split of ours.
  std::vector<text::Windows> for_evaluation(int64_t seq);
  // The rows of JSONL data as they would be trained on, with the line of each.
  text::ExampleCounts visit_rows(std::optional<int64_t> seq,
                                 const std::function<void(int64_t, const text::Example&)>& visit);

  // The tokenizer's files, with the chat template that was given in place of its own.
  [[nodiscard]] formats::Files tokenizer_files() const;

 private:
  struct ExamplePart {
    text::Windows rows;
    std::string fingerprint;
  };

  text::Corpus read_text();
  TrainingData split_text(int64_t seq, double val_fraction);
  ExamplePart read_examples(const text::Paths& files, int64_t seq);
  text::ExampleMaker example_maker();
  [[nodiscard]] text::ChatSettings chat_settings() const;
  std::optional<int32_t> end_of_text(const text::ChatSettings& settings);
  void suggest_separator();

  std::filesystem::path path_;
  DataOptions options_;
  TokenizerSource& tokenizer_;
  const ModelSource* model_;
  Notify notify_;
  std::optional<text::ExampleFiles> examples_;  // Empty for plain text and token files.
  std::optional<std::string> given_template_;
};

}  // namespace propane::api
