#include "commands/text_generator.h"

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "commands/calibration.h"
#include "commands/endings.h"
#include "data/corpus.h"
#include "text/chat.h"
#include "text/stop_texts.h"
#include "text/utf8.h"

namespace propane::commands {
namespace {

// An engine reads its whole cache for every token, so the cache starts with about so many slots
// among its sequences, and grows.
constexpr int64_t kFirstSlots = 2048, kLeastFirstCapacity = 512;

// Makes the text of one job from its ids.
class TextStream {
 public:
  TextStream(const TextRules& rules, TextJob job)
      : rules_(rules), job_(std::move(job)), stops_(rules.stop_texts) {}

  bool push(int32_t id) {
    if (std::ranges::count(rules_.end_ids, id) > 0) {
      finish_ = Finish::kEndToken;
      return false;
    }
    const text::Tokenizer& tokenizer = rules_.tokenizer;
    const bool first = std::exchange(job_.prompt.starts_text, false);
    emit(stops_.push(characters_.push(first ? tokenizer.decode_first(id) : tokenizer.decode(id))));
    return !should_stop() && !stops_.stopped();
  }
  bool should_stop() {
    if (job_.hooks.should_stop()) finish_ = Finish::kInterrupted;
    return finish_ == Finish::kInterrupted;
  }
  void end(generate::Continuation made) {
    emit(stops_.push(characters_.finish()));
    emit(stops_.finish());
    job_.on_done({std::move(made), std::move(job_.prompt.ids), std::move(text_),
                  stops_.stopped() ? Finish::kStopText : finish_});
  }

 private:
  void emit(const std::string& piece) {
    text_ += piece;
    job_.hooks.on_text(piece);
  }

  TextRules rules_;
  TextJob job_;
  text::Utf8Stream characters_;
  text::StopTexts stops_;
  std::string text_;
  Finish finish_ = Finish::kLength;
};

}  // namespace

std::string_view name_of(Finish finish) {
  constexpr std::array<std::string_view, 4> kFinishes = {"length", "end", "stop", "interrupted"};
  return kFinishes[static_cast<size_t>(finish)];
}

generate::Job TextRules::lower(TextJob job, const generate::Settings& settings) const {
  generate::Job lowered{job.prompt.ids, settings, job.goes_on};
  lowered.on_error = job.on_error;
  const auto stream = std::make_shared<TextStream>(*this, std::move(job));
  lowered.on_token = [stream](int32_t id) { return stream->push(id); };
  lowered.should_stop = [stream] { return stream->should_stop(); };
  lowered.on_done = [stream](generate::Continuation made) { stream->end(std::move(made)); };
  return lowered;
}

TextGenerator::TextGenerator(GenerationOptions options, Notify notify)
    : options_(std::move(options)),
      notify_(std::move(notify)),
      source_(ModelSource::find_with_adapter(options_.model, options_.adapter, notify_)),
      tokenizer_(options_.tokenizer, &source_, notify_),
      generation_config_(options_.generation_config ? source_.generation_settings()
                                                    : Json::parse("{}", source_.name, "")) {
  tokenizer_.resize_preset(source_);
  std::ignore = tokenizer_.get();  // The lack of a tokenizer is the first thing to report.
  special_ = special_tokens(source_, tokenizer_, taught_to_adapter(source_, tokenizer_));
}

text::ChatSettings TextGenerator::chat_settings() const {
  text::ChatSettings settings = tokenizer_.chat_settings();
  if (const std::string& file = options_.chat_template; !file.empty())
    settings.replace_template(text::read_template_file(file), file);
  return settings;
}

const TextGenerator::ChatFormat& TextGenerator::chat_format() const {
  const std::scoped_lock lock(encoding_);
  if (chat_format_) return *chat_format_;
  text::ChatSettings settings = chat_settings();
  if (settings.source.empty()) {
    throw Error(
        "{}: has no chat template; use a model that was tuned to chat, give --chat-template FILE, "
        "or send a plain text",
        options_.tokenizer.empty() ? options_.model : options_.tokenizer);
  }
  std::vector remedies = {advise("give another template with --chat-template FILE")};
  if (options_.system) remedies.insert(remedies.begin(), advise("leave --system out"));
  text::ChatTemplate chat_template(std::move(settings), remedies);
  std::string mark = chat_template.closing_mark();
  return chat_format_.emplace(ChatFormat{std::move(chat_template), std::move(mark)});
}

Prompt TextGenerator::encode(const std::string& text, std::string name) const {
  const std::scoped_lock lock(encoding_);
  return {tokenizer_.encode_prompt(text, special_), false, text.empty(), std::move(name)};
}

Prompt TextGenerator::encode(text::Chat chat, std::string name) const {
  const std::scoped_lock lock(encoding_);
  auto& messages = chat.messages;
  if (options_.system && (messages.empty() || messages.front().field("role").text() != "system"))
    messages.insert(messages.begin(), text::make_message("system", *options_.system));
  std::vector<int32_t> ids = tokenizer_.get().encode(chat_format().chat_template.prompt(chat));
  if (ids.empty())
    throw Error("the chat template writes nothing; give another with --chat-template");
  return {std::move(ids), true, true, std::move(name), chat_format().closing_mark};
}

Prompt TextGenerator::encode(const data::Row& row, std::string name) const {
  using Kind = data::Row::Kind;
  const std::scoped_lock lock(encoding_);
  if (row.kind == Kind::kChat) std::ignore = chat_format();  // Its error suits a prompt better.
  if (!rows_) {
    rows_.emplace([this]() -> auto& { return tokenizer_.get(); },
                  data::ExampleOptions{chat_settings()});
  }
  data::Row prompt = rows_->before_reply(row);
  if (prompt.kind == Kind::kChat) return encode(std::move(prompt.chat), std::move(name));
  if (prompt.kind == Kind::kText) return encode(prompt.prompt, std::move(name));
  return {.ids = std::move(prompt.ids), .name = std::move(name)};
}

int64_t TextGenerator::context() const {
  return options_.context > 0 ? options_.context : source_.config.max_positions;
}

generate::Decoding TextGenerator::check(const TextJob& job) const {
  const Prompt& prompt = job.prompt;
  const int64_t length = std::ssize(prompt.ids), limit = source_.config.max_positions;
  if (length == 0) throw Error("{}: has no tokens; give some to continue", prompt.name);
  data::check_vocabulary({prompt.name, data::Tokens(prompt.ids)}, source_.config.vocab_size);
  generate::Decoding decoding = generate::choose_decoding(
      job.request, generation_config_, job.default_max_tokens,
      "remove it, or add --no-generation-config to ignore the model's settings");
  if (length + (job.slides ? 0 : 1) > context()) {
    throw Error("{}: has {} tokens, and {} is {}; shorten it{}", prompt.name, length,
                options_.context > 0 ? "--context" : "the model's context", context(),
                context() < limit ? ", or raise --context" : "");
  }
  generate::Settings& settings = decoding.settings;
  settings.context = context();
  settings.max_tokens = decoding.max_tokens_after(length);
  if (!job.slides) settings.max_tokens = std::min(settings.max_tokens, context() - length);
  // Learned positions have an end.
  if (settings.capacity_for(length) > limit)
    std::ignore = source_.sequence_length(context(), ignore_notice, "--context");
  if (!prompt.closing_mark.empty()) decoding.stops.push_back(prompt.closing_mark);
  return decoding;
}

void TextGenerator::load() {
  const int64_t first = std::max(kFirstSlots / options_.batch_size, kLeastFirstCapacity);
  load(options_.context > 0 ? context() : std::min(context(), first), options_.batch_size);
}

void TextGenerator::load(int64_t capacity, int64_t sequences) {
  if (generator_) return;
  if (capacity > source_.config.max_positions)
    std::ignore = source_.sequence_length(context(), notify_, "--context");
  const std::vector<int32_t> calibration = read_calibration(
      options_.device.calibration, [&]() -> auto& { return tokenizer_.get(); }, source_);
  model_.emplace(source_, options_, capacity, options_.request.seed, notify_, calibration,
                 static_cast<int>(sequences));
  generator_.emplace(model_->decoder(), context());
}

generate::Job TextGenerator::lower(TextJob job) const {
  const generate::Decoding decoding = check(job);
  job.on_done = [this, on_done = std::move(job.on_done)](GenerateResult result) {
    result.devices = devices();
    on_done(std::move(result));
  };
  return TextRules{tokenizer_.get(), special_.eos, decoding.stops}.lower(std::move(job),
                                                                         decoding.settings);
}

void TextGenerator::start(TextJob job) {
  generate::Job lowered = lower(std::move(job));
  load();
  generator_.value().start(std::move(lowered));
}

void TextGenerator::step() {
  if (generator_) generator_->step();
}

std::vector<GenerateResult> TextGenerator::run(std::vector<TextJob> jobs) {
  std::vector<GenerateResult> results(jobs.size());
  std::vector<generate::Job> lowered;
  int64_t capacity = 0;
  for (TextJob& job : jobs) {
    job.on_done = [&kept = results[lowered.size()], on_done = std::move(job.on_done)](
                      GenerateResult result) { on_done(kept = std::move(result)); };
    const generate::Job& added = lowered.emplace_back(lower(std::move(job)));
    capacity = std::max(capacity, added.settings.capacity_for(std::ssize(added.prompt)));
  }
  if (jobs.empty()) return results;
  load(capacity, std::min<int64_t>(options_.batch_size, std::ssize(jobs)));
  generator_.value().run(std::move(lowered));
  return results;
}

}  // namespace propane::commands
