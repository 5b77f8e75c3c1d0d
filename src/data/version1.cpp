#include "data/version1.h"

#include "base/text_input.h"
#include "data/messages.h"

namespace propane::data::version1 {
namespace {

namespace fs = std::filesystem;
using jinja::Value;
using Names = std::vector<std::string>;

DataFormat format_of(const fs::path& file) {
  const std::string extension = extension_of(file);
  if (extension == ".bin") return DataFormat::kTokens;
  const bool is_json = extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
  return is_json ? DataFormat::kRows : DataFormat::kText;
}

Paths first_named(const fs::path& folder, const Names& stems, const Names& extensions) {
  for (const std::string& stem : stems) {
    for (const std::string& extension : extensions) {
      if (exists(folder / (stem + extension))) return {folder / (stem + extension)};
    }
  }
  return {};
}

}  // namespace

DataFiles find_data_files(const fs::path& path) {
  if (!is_directory(path)) return {format_of(path), {path}};
  for (const Names& extensions : {Names{".bin"}, {".jsonl", ".ndjson", ".json"}, {".txt"}}) {
    const Paths train = first_named(path, {"train"}, extensions);
    const Paths validation = first_named(path, {"valid", "val", "validation"}, extensions);
    if (train.empty()) continue;
    const DataFormat format = format_of(train[0]);
    if (format == DataFormat::kRows || !validation.empty()) return {format, train, validation};
  }
  const Paths all = files_under(path);
  return {all.empty() ? DataFormat::kText : format_of(all[0]), all};
}

std::vector<bool> hold_out(int64_t count, int64_t held) {
  std::vector<bool> marks(count - held);
  marks.resize(count, true);
  return marks;
}

Row read_row(const Value& record) {
  const Value prompt = record.field("prompt"), completion = record.field("completion");
  Row row{.kind = Row::Kind::kChat};
  Value::Items& messages = row.chat.messages;
  if (prompt.is(Value::Kind::kList) && !completion.is_null()) {
    messages = prompt.items();
    row.first_reply = messages.size();
    for (const Value& message : completion.items()) messages.push_back(message);
  } else if (!prompt.is_null() && !completion.is_null()) {
    row = {Row::Kind::kPair, prompt.text(), completion.text()};
    messages = {make_message("user", row.prompt), make_message("assistant", row.completion)};
  } else if (!record.field("messages").is_null()) {
    messages = record.field("messages").items();
  } else {
    return {.completion = record.field("text").text()};
  }
  for (Value& message : messages) {
    const Value content = message.field("content");
    Value::Fields fields = message.fields();
    std::erase_if(fields, [](const auto& f) { return f.first == "content" || f.second.is_null(); });
    fields.emplace_back("content",
                        Value::string(content.is_null() ? "" : read_content(content, "")));
    message = Value::dict(std::move(fields));
  }
  if (const Value more = record.field("chat_template_kwargs"); !more.is_null()) {
    row.chat.variables = more.fields();
  }
  if (const Value tools = record.field("tools"); !tools.is_null()) {
    row.chat.variables.emplace_back("tools", tools);
  }
  return row;
}

}  // namespace propane::data::version1
