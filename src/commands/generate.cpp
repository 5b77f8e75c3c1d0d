#include "commands/generate.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text_input.h"
#include "commands/commands.h"
#include "commands/endings.h"
#include "commands/tokenizer_source.h"
#include "text/stop_texts.h"
#include "text/utf8.h"

namespace propane::commands {
namespace {

double rate(int64_t tokens, double seconds) {
  return tokens > 0 && seconds > 0 ? static_cast<double>(tokens) / seconds : 0;
}

std::string summarize(const GenerateResult& result) {
  const auto& [prefill, decode] = result.devices;
  return fmt::format(
      "{} token{}, {:.1f} tokens/s on {}{}", result.ids.size(), result.ids.size() == 1 ? "" : "s",
      rate(std::ssize(result.ids), result.seconds),
      prefill == decode ? decode : fmt::format("{}, after prefill on {}", decode, prefill),
      is_emulated(prefill) || is_emulated(decode) ? " (the emulator's speed, not the engine's)"
                                                  : "");
}

ExitStatus run(const GenerateOptions& options, Console& console) {
  exit_on_signal();
  // The prompt waits for the first token, so that an error leaves standard output empty.
  std::string prompt = options.prompt;
  const auto on_text = [&](const std::string& piece) {
    if (!console.wants_json) print_result(std::exchange(prompt, "") + piece);
  };
  const GenerateResult result = generate_text(options, console.notifier(), {on_text});
  if (console.wants_json) {
    print_json(json_of(result), result.devices);
  } else {
    print_result("\n");
    console.print(summarize(result));
  }
  return kDone;
}

}  // namespace

std::string_view name_of(Finish finish) {
  constexpr std::array<std::string_view, 4> kFinishes = {"length", "end", "stop", "interrupted"};
  return kFinishes[static_cast<size_t>(finish)];
}

generate::Decoding choose_decoding(const GenerationOptions& options, const ModelSource& source,
                                   int64_t default_max_tokens) {
  std::string text = "{}", name = source.name;
  if (options.generation_config && source.folder) {
    const bool has_own = exists(*source.folder / formats::kGenerationFile);
    name = *source.folder / (has_own ? formats::kGenerationFile : formats::kConfigFile);
    text = read_text(name);
  }
  return generate::choose_decoding(
      options.request, Json::parse(text, name, "correct the file"), default_max_tokens,
      "remove it, or add --no-generation-config to ignore the model's settings");
}

TextGenerator::TextGenerator(const ModelSource& source, const LoadOptions& options,
                             const generate::Decoding& decoding, int64_t capacity,
                             const text::Tokenizer& tokenizer, std::vector<int64_t> end_ids,
                             const Notify& notify)
    : rules_{tokenizer, std::move(end_ids), decoding.stops},
      model_(source, options, capacity, decoding.settings.seed, notify,
             read_calibration(
                 options.device.calibration, [&]() -> auto& { return tokenizer; }, source)),
      generator_(model_.decoder(), decoding.settings) {}

GenerateResult TextRules::continue_text(generate::Generator& generator, std::vector<int32_t> prompt,
                                        int64_t max_tokens, bool starts_text,
                                        const GenerationHooks& hooks) const {
  std::string whole;
  const auto emit = [&](const std::string& piece) {
    whole += piece;
    hooks.on_text(piece);
  };
  text::Utf8Stream characters;
  text::StopTexts stops(stop_texts);
  Finish finish = Finish::kLength;
  generate::Continuation made = generator.run(prompt, max_tokens, [&](int32_t id) {
    if (std::ranges::count(end_ids, id) > 0) {
      finish = Finish::kEndToken;
      return false;
    }
    const bool first = std::exchange(starts_text, false);
    emit(stops.push(characters.push(first ? tokenizer.decode_first(id) : tokenizer.decode(id))));
    if (hooks.should_stop()) finish = Finish::kInterrupted;
    return finish == Finish::kLength && !stops.stopped();
  });
  emit(stops.push(characters.finish()));
  emit(stops.finish());
  if (stops.stopped()) finish = Finish::kStopText;
  return {std::move(made), std::move(prompt), std::move(whole), finish};
}

GenerateResult generate_text(const GenerateOptions& options, const Notify& notify,
                             const GenerationHooks& hooks) {
  ModelSource source = ModelSource::find_with_adapter(options.model, options.adapter, notify);
  const TokenizerSource tokenizer(options.tokenizer, &source, notify);
  tokenizer.resize_preset(source);
  const model::SpecialTokens special =
      special_tokens(source, tokenizer, taught_to_adapter(options.adapter, source, tokenizer));
  std::vector<int32_t> prompt = tokenizer.encode_prompt(options.prompt, special);
  data::check_vocabulary({"--prompt", data::Tokens(prompt)}, source.config.vocab_size);
  const int64_t length = std::ssize(prompt), limit = source.config.max_positions;
  const generate::Decoding decoding = choose_decoding(options, source, kDefaultNewTokens);
  const int64_t wanted = decoding.max_tokens_after(length);

  // Only --context lets a text go on past what the model sees, by forgetting its start.
  const bool slides = options.context > 0;
  if (slides ? length > options.context : length >= limit) {
    throw Error("--prompt: has {} tokens, and {} is {}; shorten it{}", length,
                slides ? "--context" : "the model's context", slides ? options.context : limit,
                slides && options.context < limit ? ", or raise --context" : "");
  }
  int64_t capacity = std::min(length + wanted, slides ? options.context : limit);
  if (capacity > limit) {
    capacity = std::min(capacity, source.sequence_length(options.context, notify, "--context"));
  }
  const int64_t max_tokens = slides ? wanted : capacity - length;

  TextGenerator text_generator(source, options, decoding, capacity, tokenizer.get(), special.eos,
                               notify);
  GenerateResult result =
      text_generator.generate(std::move(prompt), max_tokens, options.prompt.empty(), hooks);
  if (result.finish == Finish::kLength && max_tokens < wanted) {
    notify(
        fmt::format("the text fills the {0} positions of {1}; to go on by forgetting its start, "
                    "add --context {0}",
                    limit, source.name));
  }
  return result;
}

JsonValue json_of(const GenerateResult& result) {
  const int64_t made = std::ssize(result.ids);
  return {{"ids", result.ids},
          {"text", result.text},
          {"finish", name_of(result.finish)},
          {"prompt_ids", result.prompt_ids},
          {"tokens_per_s", rate(made, result.seconds)},
          {"prefill_tokens_per_s",
           rate(std::ssize(result.prompt_ids) - result.reused_tokens, result.prompt_seconds)},
          {"decode_tokens_per_s", rate(made - 1, result.seconds - result.prompt_seconds)}};
}

void print_json(JsonValue json, const DeviceNames& devices) {
  json["device"] = devices.decode;
  json["prefill_device"] = devices.prefill;
  print_result(json_line(json) + "\n");
}

void add_generation(Command& command, GenerationOptions& options, int64_t default_max_tokens) {
  generate::Request& request = options.request;
  const auto models_or = [](auto value) { return fmt::format("the model's, or else {}", value); };
  const generate::Settings usual;
  command.integer("--max-tokens", request.max_tokens, {0, kMaxSequence}, "The most tokens to add")
      .by_default(models_or(default_max_tokens));
  command
      .number("--temperature,--temp", request.temperature, {0, generate::kMostTemperature},
              "0 is greedy")
      .by_default(models_or(usual.temperature));
  command
      .integer("--top-k", request.top_k, {.low = 0},
               "Draw only from so many of the likeliest tokens; 0 for all")
      .by_default(models_or(usual.top_k));
  command
      .number("--top-p", request.top_p, {0, 1},
              "Draw only from the likeliest tokens that reach this probability")
      .by_default(models_or(usual.top_p));
  command
      .number("--min-p", request.min_p, {0, 1},
              "Draw only from tokens with at least this share of the likeliest's probability")
      .by_default(models_or(usual.min_p));
  command
      .number("--repetition-penalty", request.repetition_penalty,
              {generate::kLeastPenalty, generate::kMostPenalty},
              "Above 1, makes the tokens so far less likely")
      .by_default(models_or(usual.repetition_penalty));
  command.toggle("--no-generation-config", options.generation_config,
                 "Ignore the model's own settings for sampling and length", false);
  command
      .custom("--stop", "TEXT...", "End before this text; may be given more than once",
              [&request](const std::string& text) {
                if (text.empty()) throw Error("is empty; give the text to stop at");
                request.stops.push_back(checked_text(text));
              })
      .repeats = true;
  add_seed(command, request.seed);
  command.path("--adapter", options.adapter, "A LoRA adapter for the model, from peft or propane")
      .shown_as("DIR");
  add_tokenizer(command, options.tokenizer);
  add_device(command, options.device);
  add_phase_devices(command, options.prefill_device, options.decode_device);
}

void add_generate_flags(Command& command, GenerateOptions& options) {
  add_model(command, options.model).required();
  add_prompt(command, "--prompt", options.prompt,
             "The text to continue (default: the model's BOS, or else a line end)");
  command
      .integer("--context", options.context, {0, kMaxSequence},
               "The most tokens that the model sees; past them it forgets the oldest")
      .by_default("the model's limit, at which the text ends");
  add_generation(command, options, kDefaultNewTokens);
}

Command generate_command() {
  Command command{.name = "generate",
                  .summary = "Continue a text",
                  .example = "propane generate --model run --prompt 'Once upon a time'"};
  add_generate_flags(command, command.bind(run));
  return command;
}

}  // namespace propane::commands
