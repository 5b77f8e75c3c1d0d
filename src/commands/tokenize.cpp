// `propane tokenize`
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text_input.h"
#include "commands/commands.h"
#include "commands/data_source.h"
#include "text/utf8.h"

namespace propane::commands {
namespace {

struct Options {
  std::string model;  // Either the model or the tokenizer may be empty.
  std::string tokenizer;
  std::filesystem::path file;
  bool rows = false;
  DataOptions reading;
  std::optional<int64_t> seq_len;  // Without a length, nothing is cut.
};

std::string row_as_json(int64_t line, const data::Example& row) {
  return json_line({{"line", line},
                    {"text", row.text},
                    {"ids", row.ids},
                    {"mask", std::vector<int>(row.is_target.begin(), row.is_target.end())}});
}

std::string row_as_text(int64_t line, const data::Example& row, const text::Tokenizer& tokenizer) {
  std::string text = fmt::format("line {}: {} tokens, {} targets\n", line, row.ids.size(),
                                 std::count(row.is_target.begin(), row.is_target.end(), true));
  text::Utf8Stream stream;
  bool marked = false;
  for (size_t i = 0; i < row.ids.size(); ++i) {
    if (row.is_target[i] != marked) text += marked ? "⟧" : "⟦";
    marked = row.is_target[i];
    text += stream.push(tokenizer.decode(row.ids[i]));
  }
  return text + stream.finish() + (marked ? "⟧\n\n" : "\n\n");
}

ExitStatus run(const Options& options, Console& console) {
  exit_on_signal();
  if (!options.rows &&
      (options.reading.mask_prompt || !options.reading.chat_template.empty() || options.seq_len)) {
    throw Error("--mask-prompt, --chat-template and --seq-len: are for rows; add --rows");
  }
  if (options.model.empty() && options.tokenizer.empty())
    throw Error("--model: is required, unless --tokenizer is given");
  const Notify notify = console.notifier();
  std::optional<ModelSource> source;
  if (!options.model.empty()) source = ModelSource::find(options.model, notify);
  const ModelSource* model = source ? &*source : nullptr;
  TokenizerSource tokenizer(options.tokenizer, model, notify);
  if (!options.rows) {
    const std::vector<int32_t> ids = tokenizer.get().encode(read_text(options.file));
    print_result(console.wants_json ? json_line({{"ids", ids}}) + "\n"
                                    : fmt::format("{}\n", fmt::join(ids, " ")));
    return kDone;
  }
  // Nothing is printed until all rows have proved good.
  std::vector<std::pair<int64_t, data::Example>> rows;
  DataSource(options.file, options.reading, tokenizer, model, notify)
      .visit_rows(options.seq_len, [&](int64_t line, data::Example& row) {
        rows.emplace_back(line, std::move(row));
      });
  // A tree of JSON for all of them would take many times the file's size.
  const char* before = R"({"rows": [)";
  for (const auto& [line, row] : rows) {
    print_result(console.wants_json ? std::exchange(before, ", ") + row_as_json(line, row)
                                    : row_as_text(line, row, tokenizer.get()));
  }
  if (console.wants_json) print_result("]}\n");
  return kDone;
}

}  // namespace

Command tokenize_command() {
  Command command{.name = "tokenize",
                  .summary = "Print the token ids of a text file, or the rows of JSON or CSV",
                  .example = "propane tokenize --model run book.txt"};
  Options& options = command.bind(run);
  command.path("FILE", options.file, "Read as one text, with no BOS or EOS added").required();
  add_model(command, options.model);
  add_tokenizer(command, options.tokenizer);
  command.toggle("--rows", options.rows,
                 "Read FILE as rows, and show each as it is trained on, with its targets");
  add_row_flags(command, options.reading);
  add_seq_len(command, options.seq_len).by_default("cut none");
  add_threads(command);
  return command;
}

}  // namespace propane::commands
