#include "commands/exact_match.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_writer.h"
#include "commands/wording.h"
#include "data/messages.h"
#include "data/records.h"
#include "text/stop_texts.h"

namespace propane::commands {
namespace {

namespace jinja = text::jinja;
using Kind = data::Row::Kind;

// A model that has not learned to stop would otherwise take most of the time.
constexpr int64_t kSpareTokens = 32;

// Templates trim a reply, and Qwen3's puts an empty reasoning before one that has none.
std::string_view answer_in(std::string_view reply) {
  constexpr std::string_view kEndOfReasoning = "</think>";
  if (const size_t at = reply.rfind(kEndOfReasoning); at != std::string_view::npos)
    reply.remove_prefix(at + kEndOfReasoning.size());
  return jinja::strip(reply);
}

std::string content_of(const jinja::Value& message) {
  const jinja::Value content = message.field("content");
  return content.is_null() ? "" : data::read_content(content, "a message");
}

// Drops what follows the last reply that training learns. Returns false if there is none.
bool end_at_reply(data::Row& row) {
  jinja::Value::Items& messages = row.chat.messages;
  for (; messages.size() > std::max<size_t>(row.first_reply, 1); messages.pop_back()) {
    const bool is_learned = row.is_learned.empty() || row.is_learned[messages.size() - 1];
    if (is_learned && messages.back().field("role").text() == "assistant") return true;
  }
  return false;
}

}  // namespace

ExactMatch::ExactMatch(TextGenerator& model, const data::Paths& files,
                       std::optional<int64_t> max_tokens, Notify notify)
    : model_(model),
      max_tokens_(max_tokens),
      notify_(std::move(notify)),
      examples_([&model]() -> auto& { return model.tokenizer().get(); },
                {.chat = model.chat_settings(), .mask_prompt = true}) {
  for (const std::filesystem::path& file : files) {
    std::vector<int64_t> idle;
    data::read_records(file, [&](int64_t line, const jinja::Value& record) {
      if (!add(file, line, record)) idle.push_back(line);
    });
    if (idle.empty()) continue;
    notify_(fmt::format("{}: {} rows have no reply to write, the first on line {}", file.string(),
                        idle.size(), idle[0]));
  }
  if (!jobs_.empty()) return;
  throw Error(
      "--generate: no row of {} has a prompt and a reply; give such rows, or leave the flag out",
      files[0].string());
}

bool ExactMatch::add(const std::filesystem::path& file, int64_t line, const jinja::Value& record) {
  const std::string name = fmt::format("{}:{}", file.string(), line);
  TextJob job{.request = {.temperature = 0}};
  JsonValue prompt;
  std::string expected;
  try {
    data::Row row = data::read_row(record);
    const std::vector<bool>& learned = row.is_learned;
    if (row.kind == Kind::kDocument || (row.kind == Kind::kChat && !end_at_reply(row)))
      return false;
    if (row.kind == Kind::kTokens && std::is_sorted(learned.begin(), learned.end(), std::greater()))
      return false;
    job.prompt = model_.encode(row, name);
    const jinja::Value::Items& messages = row.chat.messages;
    if (row.kind == Kind::kChat) {
      prompt = content_of(messages[messages.size() - 2]);
      expected = data::is_empty_field(messages.back().field("tool_calls"))
                     ? content_of(messages.back())
                     : last_targets(record, job);
    } else if (row.kind == Kind::kTokens) {
      expected = last_targets(record, job);
    } else {
      prompt = row.prompt;
      expected = row.completion;
    }
  } catch (const Error& error) {
    const std::string message = message_of(error);
    throw Error("{}{}", message.starts_with(name) ? "" : name + ": ", message);
  }
  // Ids, and a pair that is in the template's form, may have their end token.
  const text::Tokenizer& tokenizer = model_.tokenizer().get();
  for (const int64_t id : model_.end_ids()) {
    const std::string end = tokenizer.decode(static_cast<int32_t>(id));
    const std::string_view whole = jinja::strip_right(expected);
    if (whole.ends_with(end)) expected.resize(whole.size() - end.size());
  }
  job.request.max_tokens =
      max_tokens_.value_or(2 * std::ssize(tokenizer.encode(expected)) + kSpareTokens);
  model_.check(job);
  jobs_.push_back(std::move(job));
  rows_.push_back(
      {{"file", file.string()}, {"line", line}, {"prompt", prompt}, {"expected", expected}});
  return true;
}

// Ids and calls of tools have no text but that which training gives them.
std::string ExactMatch::last_targets(const jinja::Value& record, const TextJob& job) const {
  const data::Example example = examples_.make(record);
  size_t end = example.ids.size();
  while (end > 0 && !example.is_target[end - 1]) --end;
  size_t begin = end;
  while (begin > 0 && example.is_target[begin - 1]) --begin;
  std::string text;
  for (size_t i = begin; i < end; ++i) text += model_.tokenizer().get().decode(example.ids[i]);
  text::StopTexts stops(model_.check(job).stops);
  text = stops.push(text);
  return text + stops.finish();
}

double ExactMatch::run(const std::function<void(int64_t, int64_t)>& on_progress) {
  const int64_t total = std::ssize(rows_);
  int64_t done = 0, matches = 0, cut = 0;
  for (int64_t i = 0; i < total; ++i) {
    jobs_[i].on_done = [&, &row = rows_[i]](const GenerateResult& result) {
      const bool is_match = answer_in(result.text) == answer_in(row["expected"].get<std::string>());
      row["reply"] = result.text;
      row["match"] = is_match;
      row["finish"] = name_of(result.finish);
      matches += is_match ? 1 : 0;
      cut += result.finish == Finish::kLength ? 1 : 0;
      on_progress(++done, total);
    };
  }
  on_progress(0, total);
  model_.run(std::move(jobs_));
  if (cut > 0) {
    notify_(fmt::format("{} of {} replies were cut short; --max-tokens gives them more room", cut,
                        total));
  }
  return static_cast<double>(matches) / static_cast<double>(total);
}

}  // namespace propane::commands
