#include "commands/generate.h"

#include <mutex>

#include "base/error.h"
#include "commands/commands.h"
#include "commands/wording.h"
#include "data/records.h"
#include "text/chat.h"
#include "train/run_info.h"

namespace propane::commands {
namespace {

struct Options : GenerateOptions {
  std::filesystem::path prompts;
};

double rate(int64_t tokens, double seconds) {
  return tokens > 0 && seconds > 0 ? static_cast<double>(tokens) / seconds : 0;
}

JsonValue with_devices(JsonValue json, const DeviceNames& devices) {
  json["device"] = devices.decode;
  json["prefill_device"] = devices.prefill;
  return json;
}

std::string summarize(int64_t tokens, double seconds, const DeviceNames& devices) {
  const auto& [prefill, decode] = devices;
  return fmt::format(
      "{} token{}, {:.1f} tokens/s on {}{}", tokens, tokens == 1 ? "" : "s", rate(tokens, seconds),
      prefill == decode ? decode : fmt::format("{}, after prefill on {}", decode, prefill),
      train::is_emulated(prefill) || train::is_emulated(decode)
          ? " (the emulator's speed, not the engine's)"
          : "");
}

TextJob job_for(const Prompt& prompt, const GenerateOptions& options) {
  if (!prompt.is_chat && !options.chat && (options.system || !options.chat_template.empty())) {
    throw Error("{}: is for chats, and {} is a plain text; add --chat",
                options.system ? "--system" : "--chat-template", prompt.name);
  }
  return {.prompt = prompt, .request = options.request, .slides = options.slides(prompt)};
}

bool fills_the_model(const TextGenerator& model, const GenerateOptions& options,
                     const GenerateResult& result) {
  const int64_t made = std::ssize(result.ids);
  return options.context == 0 && result.finish == Finish::kLength &&
         std::ssize(result.prompt_ids) + made == model.context() &&
         options.request.max_tokens != made;
}

std::string describe_full(std::string_view subject, const TextGenerator& model) {
  return fmt::format(
      "{0} fills the {1} positions of {2}; to go on by forgetting its start, add --context {1}",
      subject, model.context(), model.source().name);
}

// A row means what the same flags would make of its `prompt`, so only --chat templates that.
std::vector<TextJob> read_prompts(const Options& options, const TextGenerator& model,
                                  const Notify& notify) {
  using Kind = data::Row::Kind;
  std::vector<TextJob> jobs;
  bool has_pairs = false;
  // Without a template, a pair would pass as plain text.
  if (options.chat) std::ignore = model.encode(text::Chat{{text::make_message("user", "?")}});
  const auto add = [&](int64_t line, const text::jinja::Value& record) {
    const std::string name = fmt::format("{}:{}", options.prompts.string(), line);
    Prompt prompt;
    try {
      data::Row row = data::read_row(record, data::Purpose::kAnswering);
      has_pairs = has_pairs || (row.kind == Kind::kPair && !row.completion.empty());
      if (row.kind == Kind::kDocument || row.kind == Kind::kText) {
        if (row.kind == Kind::kDocument) row.prompt = row.completion;
        row.chat.messages = {text::make_message("user", row.prompt)};
        row.kind = Kind::kPair;
      }
      if (row.kind == Kind::kPair && !options.chat) row = {Kind::kText, row.prompt + row.joint};
      prompt = model.encode(row, name);
    } catch (const Error& error) {
      throw Error("{}: {}", name, message_of(error));
    }
    jobs.push_back(job_for(prompt, options));
  };
  data::read_records(options.prompts, add, data::Purpose::kAnswering);
  if (jobs.empty()) throw Error("{}: has no rows; add some prompts", options.prompts.string());
  if (has_pairs && !options.chat && !model.tokenizer().chat_settings().source.empty())
    notify("the prompts are continued as plain text; to write them as training does, add --chat");
  return jobs;
}

// Prints the rows' results in order. With --json they wait for the end, even one by an error or a
// signal, and a row that has none by then is null.
class Answers {
 public:
  Answers(int64_t rows, bool as_json) : results_(rows), as_json_(as_json) {}

  void add(int64_t row, const GenerateResult& result, double seconds_so_far) {
    const std::scoped_lock lock(mutex_);
    results_[row] = with_devices(json_of(result), result.devices);
    tokens_ += std::ssize(result.ids);
    seconds_ = seconds_so_far;
    devices_ = result.devices;
    while (!as_json_ && printed_ < results_.size() && !results_[printed_].is_null())
      print_result(std::exchange(results_[printed_++], {})["text"].get<std::string>() + "\n\n");
  }
  void finish() {
    const std::scoped_lock lock(mutex_);
    if (!std::exchange(as_json_, false) || devices_.decode.empty()) return;
    print_json({{"results", results_}, {"tokens_per_s", rate(tokens_, seconds_)}}, devices_);
    printed_ = results_.size();
  }
  [[nodiscard]] std::string summary() const { return summarize(tokens_, seconds_, devices_); }

 private:
  std::mutex mutex_;
  std::vector<JsonValue> results_;
  bool as_json_;
  size_t printed_ = 0;
  int64_t tokens_ = 0;
  double seconds_ = 0;
  DeviceNames devices_;
};

ExitStatus answer_rows(const Options& options, Console& console) {
  if (!options.prompt.empty()) throw Error("--prompt and --prompts: give only one of the two");
  TextGenerator model(options, console.notifier());
  std::vector<TextJob> jobs = read_prompts(options, model, console.notifier());
  const int64_t rows = std::ssize(jobs);
  Answers answers(rows, console.wants_json);
  int64_t done = 0;
  bool has_warned = false;
  for (int64_t row = 0; row < rows; ++row) {
    jobs[row].on_done = [&, row, name = jobs[row].prompt.name](const GenerateResult& result) {
      console.clear();
      answers.add(row, result, model.seconds());
      if (fills_the_model(model, options, result) && !std::exchange(has_warned, true))
        console.notifier()(describe_full(name + ", and perhaps other rows,", model));
      console.progress("row", ++done, rows, "");
    };
  }
  const BeforeSignalExit before_exit([&] { answers.finish(); });
  try {
    model.run(std::move(jobs));
  } catch (...) {
    answers.finish();
    throw;
  }
  console.clear();
  answers.finish();
  if (!console.wants_json) console.print(answers.summary());
  return kDone;
}

ExitStatus run(const Options& options, Console& console) {
  exit_on_signal();
  if (!options.prompts.empty()) return answer_rows(options, console);
  // The prompt waits for the first token, so that an error leaves standard output empty.
  std::string prompt = options.chat ? "" : options.prompt;
  const auto on_text = [&](const std::string& piece) {
    if (!console.wants_json) print_result(std::exchange(prompt, "") + piece);
  };
  const GenerateResult result = generate_text(options, console.notifier(), {on_text});
  if (console.wants_json) {
    print_json(json_of(result), result.devices);
  } else {
    print_result("\n");
    console.print(summarize(std::ssize(result.ids), result.seconds, result.devices));
  }
  return kDone;
}

}  // namespace

GenerateResult generate_text(const GenerateOptions& options, const Notify& notify,
                             const GenerationHooks& hooks) {
  TextGenerator model(options, notify);
  TextJob job = job_for(
      options.chat
          ? model.encode(text::Chat{{text::make_message("user", options.prompt)}}, "--prompt")
          : model.encode(options.prompt, "--prompt"),
      options);
  job.hooks = hooks;
  GenerateResult result = std::move(model.run({std::move(job)}).front());
  if (fills_the_model(model, options, result)) notify(describe_full("the text", model));
  return result;
}

JsonValue json_of(const GenerateResult& result) {
  const int64_t made = std::ssize(result.ids);
  return {{"ids", result.ids},
          {"text", result.text},
          {"finish", name_of(result.finish)},
          {"prompt_ids", result.prompt_ids},
          {"reused_tokens", result.reused_tokens},
          {"tokens_per_s", rate(made, result.seconds)},
          {"prefill_tokens_per_s",
           rate(std::ssize(result.prompt_ids) - result.reused_tokens, result.prompt_seconds)},
          {"decode_tokens_per_s", rate(made - 1, result.seconds - result.prompt_seconds)}};
}

void print_json(JsonValue json, const DeviceNames& devices) {
  print_result(json_line(with_devices(std::move(json), devices)) + "\n");
}

void add_generate_flags(Command& command, GenerateOptions& options) {
  add_model(command, options.model).required();
  add_prompt(command, "--prompt", options.prompt,
             "The text to continue (default: the model's BOS, or else a line end)");
  command.toggle("--chat", options.chat, "The prompt is a user's message, in the model's template");
  add_chat_flags(command, options);
  command
      .integer("--context", options.context, {0, kMaxSequence},
               "The most tokens that the model sees; past them it forgets the oldest")
      .by_default("the model's limit, at which the text ends");
  add_generation(command, options, kDefaultNewTokens);
}

Command generate_command() {
  Command command{.name = "generate",
                  .summary = "Continue a text, or answer a file of prompts",
                  .example = "propane generate --model run --prompt 'Once upon a time'"};
  Options& options = command.bind(run);
  add_generate_flags(command, options);
  command.path("--prompts", options.prompts, "Rows of prompt or messages, each answered on its own")
      .shown_as("FILE");
  add_sequences(command, options.batch_size = kDefaultSequences);
  return command;
}

}  // namespace propane::commands
