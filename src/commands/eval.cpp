#include "commands/eval.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/staged_folder.h"
#include "commands/calibration.h"
#include "commands/commands.h"
#include "commands/data_source.h"
#include "commands/exact_match.h"
#include "commands/generation_flags.h"
#include "model/decoder.h"
#include "train/rows.h"

namespace propane::commands {
namespace {

constexpr int64_t kTokensPerBatch = 1024;  // This is enough to keep matmuls efficient.

EvalResult score_targets(const ModelParts& parts, const data::Windows& windows,
                         const EvalOptions& options, const Notify& notify,
                         const OnScoring& on_progress) {
  const ModelSource& source = parts.source;
  const int64_t batch_size =
      std::min(options.batch_size.value_or(ceil_div(kTokensPerBatch, windows.mean_length())),
               windows.size());

  const Device device = open_device(options.device, notify);
  const std::vector<int32_t> calibration = read_calibration(
      options.device.calibration, [&]() -> auto& { return parts.tokenizer.get(); }, source);
  compiler::Request request = device.request(compiler::Goal::kLoss, batch_size);
  train::Rows::describe(windows, {}, {}, batch_size, request);
  device.check_fit(model::build_decoder(source.config, model::Lora{}), request,
                   source.least_dtype());
  runtime::WeightStore& weights = parts.weights().store();
  source.warn_if_random(notify);
  request.int8 = calibrate_int8(weights, request.int8.mode, device.target(), calibration, notify);
  train::Rows rows(batch_size, request.seq);
  auto session = device.open(weights, request, first_tokens(windows), rows.draw(windows, {}, 0));

  const auto score = [&] {
    int64_t done = 0;
    return *rows.evaluate(*session, windows, windows.size(), [&] {
      on_progress("window", done, windows.size());
      done += batch_size;
      return false;
    });
  };
  runtime::Loss loss;
  try {
    loss = score();
  } catch (const DeviceError& failure) {
    if (!device.may_leave(*session)) throw;
    notify(fmt::format("{}; --device auto starts again with cpu", failure.what()));
    session.reset();
    session = device.open_on_host(weights, request);
    loss = score();
  }
  if (!std::isfinite(loss.sum)) {
    throw Error("{}: its loss is not finite; use weights from before training diverged",
                source.name);
  }
  EvalResult result{loss.mean(), static_cast<double>(loss.hits) / static_cast<double>(loss.targets),
                    loss.targets, std::string(name_of(device.backend(*session)))};
  // A block that fell back takes its weights in fp16.
  const compiler::Decisions& taken = session->schedule().decisions;
  if (!request.int8.calibration.empty() && taken.layers.baked &&
      taken.head.baked == taken.head.on_engine) {
    result.int8 = share_in_int8(request.int8.calibration);
  }
  return result;
}

void check_flags(const EvalOptions& options) {
  for (const auto& [is_given, flag] : {std::pair{options.max_tokens.has_value(), "--max-tokens"},
                                       {!options.generation_config, "--no-generation-config"},
                                       {!options.replies.empty(), "--replies"}}) {
    if (is_given && !options.generate) throw Error("{}: has no effect alone; add --generate", flag);
  }
}

// The refusals of a staged folder would speak of --out.
void check_replies(const EvalOptions& options, const data::Paths& inputs) {
  const std::filesystem::path& file = options.replies;
  const auto refuse_if = [&](bool is_wrong, const char* cause) {
    if (is_wrong) throw Error("--replies {}: {}", file.string(), cause);
  };
  const auto is_file = [&](const std::filesystem::path& input) { return same_file(input, file); };
  refuse_if(!file.has_filename() || (exists(file) && !is_regular_file(file)),
            "is not a plain file; give the name of one");
  refuse_if(std::ranges::any_of(inputs, is_file), "is read by this command; choose another path");
  refuse_if(is_directory(options.data) && is_within(resolved(file), resolved(options.data)),
            "is inside --data, where it would be read as data; choose a path outside it");
  refuse_if(exists(symlink_status(file)) && !options.overwrite,
            "is there already; choose another path, or add --overwrite");
  const std::filesystem::path above = nearest_existing(file.parent_path());
  refuse_if(!is_directory(above) || access(above.c_str(), W_OK | X_OK) != 0,
            "cannot be written; choose another path");
}

// `writer` is the same model, and may be null without --generate.
EvalResult evaluate(const ModelParts& model, TextGenerator* writer, const EvalOptions& options,
                    const Notify& notify, const OnScoring& on_progress) {
  if (options.seq_len) (void)model.source.sequence_length(options.seq_len, notify);
  TokenizerSource tokenizer = model.tokenizer;  // A token file may make it forget its bytes.
  DataSource reader(options.data, options.reading, tokenizer, &model.source, notify);
  const data::Paths files = reader.files_to_evaluate(options.split);
  if (options.generate && !reader.has_rows()) {
    throw Error(
        "--generate: {} is not rows of JSON or CSV, and so has no replies; leave the flag out",
        options.data.string());
  }
  const data::Windows windows = reader.for_evaluation(files, options.seq_len);
  if (!options.generate) return score_targets(model, windows, options, notify, on_progress);

  ExactMatch task(*writer, files, options.max_tokens, notify);
  data::Paths inputs = model.source.paths();
  std::ranges::copy(reader.paths(), std::back_inserter(inputs));
  inputs.insert(inputs.end(), {tokenizer.path(), options.reading.chat_template});
  if (!options.replies.empty()) check_replies(options, inputs);

  EvalResult result = score_targets(model, windows, options, notify, on_progress);
  result.exact_match =
      task.run([&](int64_t done, int64_t total) { on_progress("reply", done, total); });
  result.replies = std::ssize(task.rows());
  if (options.replies.empty()) return result;
  const std::string name = options.replies.filename();
  StagedFolder staged(options.replies.parent_path(), {name}, inputs, options.overwrite);
  std::string lines;
  for (const JsonValue& row : task.rows()) lines += json_line(row) + "\n";
  write_file(staged.path() / name, lines);
  staged.commit();
  return result;
}

ExitStatus run(const EvalOptions& options, Console& console) {
  exit_on_signal();
  const EvalResult result = evaluate_model(options, console.notifier(),
                                           [&](std::string_view unit, int64_t done, int64_t total) {
                                             console.progress(unit, done, total, "");
                                           });
  const double perplexity = std::exp(result.loss);
  JsonValue json = {{"loss", result.loss},
                    {"perplexity", perplexity},
                    {"token_accuracy", result.accuracy},
                    {"tokens", result.tokens},
                    {"device", result.device}};
  std::string text =
      fmt::format("loss {:.4f}, perplexity {:.2f}, over {} tokens, on {}\ntoken accuracy {:.1f}%\n",
                  result.loss, perplexity, result.tokens, result.device, 100 * result.accuracy);
  if (result.int8) {
    json["int8_weight_share"] = result.int8->weights;
    json["int8_activation_share"] = result.int8->activations;
  }
  if (const std::optional<double> share = result.exact_match) {
    json["exact_match"] = *share;
    json["replies"] = result.replies;
    text += fmt::format("exact match {:.1f}%, {:.0f} of {} replies\n", 100 * *share,
                        *share * static_cast<double>(result.replies), result.replies);
  }
  return console.finish(json, text);
}

}  // namespace

EvalResult evaluate_model(const EvalOptions& options, const Notify& notify,
                          const OnScoring& on_progress) {
  check_flags(options);
  if (!options.generate) {
    FoundModel model(options, notify);
    return evaluate(model.parts(), nullptr, options, notify, on_progress);
  }
  // The loss and the replies each load the model, so that only one holds its memory at a time.
  std::set<std::string> told;
  const Notify once = [&](const std::string& notice) {
    if (told.insert(notice).second) notify(notice);
  };
  GenerationOptions writing;
  writing.model = options.model;
  writing.adapter = options.adapter;
  writing.tokenizer = options.tokenizer;
  writing.device = options.device;
  writing.request.seed = options.seed;
  writing.generation_config = options.generation_config;
  writing.chat_template = options.reading.chat_template;
  writing.batch_size = std::min(options.batch_size.value_or(kDefaultSequences), kMostSequences);
  TextGenerator writer(writing, once);
  std::optional<AdaptedWeights> weights;
  const auto load = [&]() -> auto& { return weights.emplace(writer.source(), options.seed, once); };
  return evaluate({writer.source(), writer.tokenizer(), load}, &writer, options, once, on_progress);
}

EvalResult evaluate_model(TextGenerator& model, EvalOptions options, const Notify& notify,
                          const OnScoring& on_progress) {
  check_flags(options);
  options.device = model.options().device;
  options.reading.chat_template = model.options().chat_template;
  options.reading.system = model.options().system;
  return evaluate(model.parts(), &model, options, notify, on_progress);
}

void add_eval_flags(Command& command, EvalOptions& options) {
  add_model_flags(command, options);
  add_data(command, options.data, options.reading).required();
  command.choice<std::string>("--split", options.split,
                              {{"train", "train"}, {"valid", "valid"}, {"test", "test"}},
                              "The part of a folder to score (default: its held-out data)");
  add_seq_len(command, options.seq_len);
  command.integer("--batch-size", options.batch_size, kBatchSizes,
                  "Rows in a batch (default: enough for 1024 tokens, or 8 replies)");
  command.toggle("--generate", options.generate,
                 "Also write each row's last reply greedily, and count the exact matches");
  command.integer("--max-tokens", options.max_tokens, {1, kMaxSequence}, "The most in a reply")
      .by_default("twice the expected reply's, and 32 more");
  command.toggle("--no-generation-config", options.generation_config,
                 "Ignore the model's own repetition penalty and stop texts", false);
  command.path("--replies", options.replies, "Write each reply beside the expected one, as JSONL")
      .shown_as("FILE");
  command.toggle("--overwrite", options.overwrite, "Replace the file of --replies");
  add_device(command, options.device);
}

Command eval_command() {
  Command command{.name = "eval",
                  .summary = "Score a model on some data: loss, accuracy and exact match",
                  .example = "propane eval --model run --data test.jsonl --mask-prompt --generate"};
  add_eval_flags(command, command.bind(run));
  return command;
}

}  // namespace propane::commands
