// `propane tokenize`
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>

#include "api/api.h"
#include "base/error.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/signals.h"
#include "flags/shared.h"
#include "text/utf8.h"

namespace propane::cli {
namespace {

struct TokenizeOptions : api::RowsOptions {
  bool rows = false;
  bool json = false;
};

JsonObject row_as_json(const api::TokenizedRow& row) {
  return JsonObject()
      .add("line", row.line)
      .add("text", row.text)
      .add("ids", row.ids)
      .add("mask", std::vector<int>(row.is_target.begin(), row.is_target.end()));
}

std::string row_as_text(const api::TokenizedRow& row) {
  std::string text = fmt::format("line {}: {} tokens, {} targets\n", row.line, row.ids.size(),
                                 std::count(row.is_target.begin(), row.is_target.end(), true));
  text::Utf8Stream stream;
  bool marked = false;
  for (size_t i = 0; i < row.pieces.size(); ++i) {
    if (row.is_target[i] != marked) text += marked ? "⟧" : "⟦";
    marked = row.is_target[i];
    text += stream.push(row.pieces[i]);
  }
  return text + stream.finish() + (marked ? "⟧\n\n" : "\n\n");
}

void print_rows(const std::vector<api::TokenizedRow>& rows, bool json) {
  std::vector<JsonObject> objects;
  for (const api::TokenizedRow& row : rows) {
    if (json) {
      objects.push_back(row_as_json(row));
    } else {
      print_result(row_as_text(row));
    }
  }
  if (json) print_result(JsonObject().add("rows", objects).line() + "\n");
}

ExitStatus tokenize(const TokenizeOptions& options) {
  exit_on_signal();
  Console console;
  if (options.rows) {
    print_rows(api::tokenize_rows(options, console.notifier()), options.json);
    return kDone;
  }
  if (options.reading.mask_prompt || !options.reading.chat_template.empty() || options.seq_len) {
    throw Error("--mask-prompt, --chat-template and --seq-len: are for JSONL rows; add --rows");
  }
  const std::vector<int32_t> ids =
      api::tokenize_file(options.model, options.tokenizer, options.file, console.notifier());
  print_result(options.json ? JsonObject().add("ids", ids).line() + "\n"
                            : fmt::format("{}\n", fmt::join(ids, " ")));
  return kDone;
}

}  // namespace

Command tokenize_command() {
  auto options = std::make_shared<TokenizeOptions>();
  Command command{.name = "tokenize",
                  .summary = "Print the token ids of a text file, or the rows of JSONL",
                  .example = "propane tokenize --model run book.txt"};
  command.path("FILE", options->file, "Read as one text, with no BOS or EOS added").required();
  add_model(command, options->model);
  command.flags.back().is_required = false;  // --tokenizer will do.
  add_tokenizer(command, options->tokenizer);
  command.toggle("--rows", options->rows,
                 "Read FILE as JSONL, and show each row as it is trained on, with its targets");
  add_row_flags(command, options->reading);
  add_seq_len(command, options->seq_len);
  command.flags.back().help = "Cut rows as training would (default: cut none)";
  add_threads(command);
  add_json(command, options->json);
  command.run = [options] { return tokenize(*options); };
  return command;
}

}  // namespace propane::cli
