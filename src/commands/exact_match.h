// Has a model write each row's last reply, and compares the two.
#pragma once

#include "commands/text_generator.h"
#include "data/data_files.h"

namespace propane::commands {

// Its members throw Error or DeviceError.
class ExactMatch {
 public:
  // Reads and checks the rows, and loads nothing. `model` must outlive it. Without `max_tokens`,
  // each reply gets a limit well past the expected one.
  ExactMatch(TextGenerator& model, const data::Paths& files, std::optional<int64_t> max_tokens,
             Notify notify);

  // Call it once. It returns the share of the rows that match. `on_progress` gets the rows done and
  // their total.
  double run(const std::function<void(int64_t, int64_t)>& on_progress);
  // Has an object for each row, which run() gives its reply.
  [[nodiscard]] const std::vector<JsonValue>& rows() const { return rows_; }

 private:
  // Returns false if the row has no reply to write.
  bool add(const std::filesystem::path& file, int64_t line, const text::jinja::Value& record);
  [[nodiscard]] std::string last_targets(const text::jinja::Value& record,
                                         const TextJob& job) const;

  TextGenerator& model_;
  std::optional<int64_t> max_tokens_;
  Notify notify_;
  data::ExampleMaker examples_;
  std::vector<TextJob> jobs_;
  std::vector<JsonValue> rows_;
};

}  // namespace propane::commands
