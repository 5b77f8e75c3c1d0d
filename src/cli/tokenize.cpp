// `propane tokenize`
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/json_writer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/signals.h"
#include "commands/api.h"
#include "commands/shared_flags.h"
#include "text/utf8.h"

namespace propane::cli {
namespace {

struct TokenizeOptions : commands::RowsOptions {
  bool rows = false;
  bool json = false;
};

std::string row_as_json(const commands::TokenizedRow& row) {
  return json_line({{"line", row.line},
                    {"text", row.text},
                    {"ids", row.ids},
                    {"mask", std::vector<int>(row.is_target.begin(), row.is_target.end())}});
}

std::string row_as_text(const commands::TokenizedRow& row, const text::Tokenizer& tokenizer) {
  std::string text = fmt::format("line {}: {} tokens, {} targets\n", row.line, row.ids.size(),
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

// Row by row, since a tree of JSON for all of them would take many times the file's size.
void print_rows(const TokenizeOptions& options, const Notify& notify) {
  const char* before = R"({"rows": [)";
  commands::tokenize_rows(options, notify, [&](const auto& row, const text::Tokenizer& tokenizer) {
    print_result(options.json ? std::exchange(before, ", ") + row_as_json(row)
                              : row_as_text(row, tokenizer));
  });
  if (options.json) print_result("]}\n");
}

ExitStatus tokenize(const TokenizeOptions& options) {
  exit_on_signal();
  Console console;
  if (options.rows) {
    print_rows(options, console.notifier());
    return kDone;
  }
  if (options.reading.mask_prompt || !options.reading.chat_template.empty() || options.seq_len) {
    throw Error("--mask-prompt, --chat-template and --seq-len: are for rows; add --rows");
  }
  const std::vector<int32_t> ids =
      commands::tokenize_file(options.model, options.tokenizer, options.file, console.notifier());
  print_result(options.json ? json_line({{"ids", ids}}) + "\n"
                            : fmt::format("{}\n", fmt::join(ids, " ")));
  return kDone;
}

}  // namespace

Command tokenize_command() {
  auto options = std::make_shared<TokenizeOptions>();
  Command command{.name = "tokenize",
                  .summary = "Print the token ids of a text file, or the rows of JSON or CSV",
                  .example = "propane tokenize --model run book.txt"};
  command.path("FILE", options->file, "Read as one text, with no BOS or EOS added").required();
  add_model(command, options->model);
  command.flags.back().is_required = false;  // --tokenizer will do.
  add_tokenizer(command, options->tokenizer);
  command.toggle("--rows", options->rows,
                 "Read FILE as rows, and show each as it is trained on, with its targets");
  add_row_flags(command, options->reading);
  add_seq_len(command, options->seq_len);
  command.flags.back().help = "Cut rows as training would (default: cut none)";
  add_threads(command);
  add_json(command, options->json);
  command.run = [options] { return tokenize(*options); };
  return command;
}

}  // namespace propane::cli
