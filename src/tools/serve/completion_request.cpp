#include "tools/serve/completion_request.h"

#include <algorithm>
#include <array>
#include <limits>
#include <random>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "commands/shared_flags.h"
#include "commands/wording.h"
#include "data/messages.h"
#include "data/records.h"
#include "tools/serve/api_error.h"

namespace propane::tools::serve {
namespace {

using commands::Prompt;
using commands::TextGenerator;
using text::jinja::Value;

constexpr double kMostTemperature = 2;  // This is OpenAI's limit.
constexpr size_t kMostStops = 16;
constexpr size_t kMostStopBytes = 1024;
constexpr size_t kMostVariables = 64;

// These change nothing in a reply.
constexpr auto kIgnored = std::to_array<std::string_view>(
    {"metadata", "parallel_tool_calls", "prediction", "prompt_cache_key", "prompt_cache_options",
     "prompt_cache_retention", "safety_identifier", "service_tier", "store", "user"});

// These are not implemented, but clients send them with values that ask for nothing.
constexpr auto kNeutral = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"best_of", "1"},
    {"echo", "false"},
    {"frequency_penalty", "0"},
    {"function_call", R"("auto")"},
    {"function_call", R"("none")"},
    {"functions", "[]"},
    {"logit_bias", "{}"},
    {"logprobs", "false"},
    {"modalities", R"(["text"])"},
    {"presence_penalty", "0"},
    {"response_format", R"({"type":"text"})"},
    {"suffix", R"("")"},
    {"tool_choice", R"("auto")"},
    {"tool_choice", R"("none")"},
    {"tools", "[]"},
    {"top_logprobs", "0"},
    {"verbosity", R"("medium")"},
});

// Runs `work`, and blames an Error on the parameter `name`, which may be empty.
template <class Work>
auto blaming(const std::string& name, const Work& work, const char* code = "") {
  try {
    return work();
  } catch (const Error& error) {
    std::string message = commands::message_of(error);
    // Messages are read as those of a file are, but here there is no row to mend.
    if (message.ends_with(" this row")) message.resize(message.rfind(';'));
    throw ApiError(Status::kBadRequest, message, code, name);
  }
}

// Remembers which parameters were asked for, so that no other goes unnoticed. Null means absent.
class Parameters {
 public:
  explicit Parameters(std::string_view body)
      : body_(blaming("", [&] { return Json::parse(body, "the body", "correct it"); })) {}

  template <class Read>
  void require(const std::string& name, const Read& read) {
    known_.insert(name);
    blaming(name, [&] { read(body_[name]); });
  }

  template <class Read>
  void read(const std::string& name, const Read& read) {
    if (!body_[name].is_null()) require(name, read);
  }

  void refuse_the_rest() const {
    for (const std::string& name : body_.keys()) {
      if (known_.contains(name) || std::ranges::count(kIgnored, name) > 0) continue;
      std::string value = body_[name].dump();
      if (value.ends_with(".0")) value.resize(value.size() - 2);
      const std::pair<std::string_view, std::string_view> given(name, value);
      if (value == "null" || std::ranges::count(kNeutral, given) > 0) continue;
      throw ApiError(Status::kBadRequest,
                     fmt::format("{:.100} is {:.100}, which propane does not implement here; "
                                 "remove it",
                                 name, value),
                     "unsupported_parameter", fmt::format("{:.100}", name));
    }
  }

 private:
  Json body_;
  std::set<std::string> known_;
};

std::vector<std::string> read_stops(const Json& field) {
  const std::vector<Json> items = field.is_array() ? field.items() : std::vector{field};
  if (items.size() > kMostStops) field.refuse(fmt::format("and may have {} texts", kMostStops));
  std::vector<std::string> stops;
  for (const Json& item : items) {
    const std::string& stop = stops.emplace_back(item.string());
    if (stop.empty() || stop.size() > kMostStopBytes) {
      item.refuse(fmt::format("and must have 1 to {} bytes", kMostStopBytes));
    }
  }
  return stops;
}

generate::Request read_settings(Parameters& given, bool is_chat, generate::Request request) {
  // If both names are given, the newer holds.
  for (const char* name : {"max_tokens", "max_completion_tokens"}) {
    given.read(name, [&](const Json& value) {
      request.max_tokens = std::min(value.integer(is_chat ? 1 : 0), commands::kMaxSequence);
    });
  }
  const auto number = [&](const char* name, std::optional<double>& to, double low, double high) {
    given.read(name, [&](const Json& value) { to = value.number(low, high); });
  };
  number("temperature", request.temperature, 0, kMostTemperature);
  number("top_p", request.top_p, 0, 1);
  number("min_p", request.min_p, 0, 1);
  number("repetition_penalty", request.repetition_penalty, generate::kLeastPenalty,
         generate::kMostPenalty);
  given.read("top_k", [&](const Json& value) {
    request.top_k = std::max<int64_t>(value.integer(-1), 0);  // vLLM has -1 for all.
  });
  given.read("stop", [&](const Json& value) { request.stops = read_stops(value); });
  std::random_device entropy;
  request.seed = std::uniform_int_distribution<int64_t>()(entropy);
  given.read("seed", [&](const Json& value) {
    request.seed = value.integer(std::numeric_limits<int64_t>::min());
  });
  return request;
}

ReplyForm read_form(Parameters& given, bool is_chat, int64_t most_jobs) {
  ReplyForm form{.is_chat = is_chat};
  given.read("n", [&](const Json& n) { form.choices_per_prompt = n.integer(1, most_jobs); });
  given.read("stream", [&](const Json& value) { form.streams = value.boolean(); });
  given.read("stream_options", [&](const Json& options) {
    const Json usage = options["include_usage"];
    form.streams_usage = !usage.is_null() && usage.boolean();
  });
  given.read("return_token_ids", [&](const Json& value) { form.has_token_ids = value.boolean(); });
  return form;
}

Value read_message(const Value& given, const std::string& name) {
  Value message = data::read_message(given, name).value;
  const std::string role = message.field("role").text();
  if (role == "tool" || message.field("tool_calls").is_true()) {
    throw Error("{} calls a tool or answers for one, which propane does not implement", name);
  }
  // This is OpenAI's newer name for the system.
  if (role == "developer") return with_field(message, "role", Value::string("system"));
  if (role == "system" || role == "user" || role == "assistant") return message;
  throw Error("{}.role is {:.100}; use system, developer, user or assistant", name, to_json(role));
}

text::Chat read_chat(Parameters& given) {
  text::Chat chat;
  given.read("chat_template_kwargs", [&](const Json& variables) {
    if (variables.keys().size() > kMostVariables) {
      variables.refuse(fmt::format("and may have {} fields", kMostVariables));
    }
    for (const char* own : {"add_generation_prompt", "messages"}) {
      if (!variables[own].is_null()) variables[own].refuse("which the server sets", "remove it");
    }
    chat.variables = data::parse_embedded_json(variables.dump()).fields();
  });
  given.require("messages", [&](const Json& field) {
    const Value messages = data::parse_embedded_json(field.dump());
    if (!field.is_array() || !messages.is_true()) field.refuse("and must be a list of messages");
    for (const Value& message : messages.items()) {
      chat.messages.push_back(
          read_message(message, fmt::format("messages[{}]", chat.messages.size())));
    }
  });
  return chat;
}

// A prompt is a text or a list of ids. The field holds one prompt, or a list of them.
std::vector<Prompt> read_prompts(const Json& field, const TextGenerator& generator, int64_t most) {
  std::vector<Json> items = field.is_array() ? field.items() : std::vector<Json>();
  if (items.empty() || !(items[0].is_array() || items[0].dump().starts_with('"'))) items = {field};
  if (std::ssize(items) > most) {
    field.refuse(fmt::format("and may have {} prompts", most), "send fewer, or raise --queue");
  }
  std::vector<Prompt> prompts;
  for (const Json& item : items) {
    if (!item.is_array()) {
      prompts.push_back(generator.encode(item.string()));
      continue;
    }
    std::vector<int32_t>& ids = prompts.emplace_back().ids;
    for (const Json& id : item.items()) {
      ids.push_back(static_cast<int32_t>(id.integer(0, generator.source().config.vocab_size - 1)));
    }
    if (ids.empty()) item.refuse("and must have some tokens");
  }
  return prompts;
}

}  // namespace

CompletionRequest read_request(std::string_view body, bool is_chat, const TextGenerator& generator,
                               const generate::Request& defaults, int64_t most_jobs) {
  Parameters given(body);
  // There is one model, and many clients cannot be told its name.
  given.read("model", [](const Json& name) { std::ignore = name.string(); });
  CompletionRequest request{.form = read_form(given, is_chat, most_jobs)};
  const int64_t choices = request.form.choices_per_prompt;
  commands::TextJob job{.request = read_settings(given, is_chat, defaults),
                        .default_max_tokens = is_chat ? generator.context() : kDefaultTextTokens};

  const std::string source = is_chat ? "messages" : "prompt";
  std::vector<Prompt> prompts;
  if (is_chat) {
    const text::Chat chat = read_chat(given);
    prompts.push_back(blaming(source, [&] { return generator.encode(chat); }));
  } else {
    given.require(source, [&](const Json& field) {
      prompts = read_prompts(field, generator, most_jobs / choices);
    });
  }
  given.refuse_the_rest();

  for (Prompt& prompt : prompts) {
    const bool fits = std::ssize(prompt.ids) < generator.context();
    job.prompt = std::move(prompt);
    blaming(source, [&] { generator.check(job); }, fits ? "" : "context_length_exceeded");
    for (int64_t choice = 0; choice < choices; ++choice) {
      request.jobs.emplace_back(job).request.seed =
          static_cast<int64_t>(static_cast<uint64_t>(job.request.seed) + choice);
    }
  }
  return request;
}

}  // namespace propane::tools::serve
