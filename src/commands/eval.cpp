#include "commands/eval.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "commands/commands.h"
#include "commands/data_source.h"
#include "model/decoder.h"
#include "train/rows.h"

namespace propane::commands {
namespace {

constexpr int64_t kTokensPerBatch = 1024;  // This is enough to keep matmuls efficient.

ExitStatus run(const EvalOptions& options, Console& console) {
  exit_on_signal();
  const EvalResult result = evaluate_model(
      options, console.notifier(),
      [&](int64_t done, int64_t total) { console.progress("window", done, total, ""); });
  const double perplexity = std::exp(result.loss);
  JsonValue json = {{"loss", result.loss},
                    {"perplexity", perplexity},
                    {"token_accuracy", result.accuracy},
                    {"tokens", result.tokens},
                    {"device", result.device}};
  if (result.int8) {
    json["int8_weight_share"] = result.int8->weights;
    json["int8_activation_share"] = result.int8->activations;
  }
  return console.finish(
      json,
      fmt::format("loss {:.4f}, perplexity {:.2f}, token accuracy {:.1f}%, over {} tokens, on {}\n",
                  result.loss, perplexity, 100 * result.accuracy, result.tokens, result.device));
}

}  // namespace

EvalResult evaluate_model(const EvalOptions& options, const Notify& notify,
                          const std::function<void(int64_t, int64_t)>& on_progress) {
  FoundModel found(options, notify);
  const ModelParts parts = found.parts();
  const ModelSource& source = parts.source;
  if (options.seq_len) (void)source.sequence_length(options.seq_len, notify);
  TokenizerSource tokenizer = parts.tokenizer;
  DataSource reader(options.data, options.reading, tokenizer, &source, notify);
  const data::Windows windows =
      reader.for_evaluation(reader.files_to_evaluate(options.split), options.seq_len);
  const int64_t batch_size =
      std::min(options.batch_size.value_or(ceil_div(kTokensPerBatch, windows.mean_length())),
               windows.size());

  const Device device = open_device(options.device, notify);
  const std::vector<int32_t> calibration = read_calibration(
      options.device.calibration, [&]() -> auto& { return tokenizer.get(); }, source);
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
      if (on_progress) on_progress(done, windows.size());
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

void add_eval_flags(Command& command, EvalOptions& options) {
  add_model_flags(command, options);
  add_data(command, options.data, options.reading).required();
  command.choice<std::string>("--split", options.split,
                              {{"train", "train"}, {"valid", "valid"}, {"test", "test"}},
                              "The part of a folder to score (default: its held-out data)");
  add_seq_len(command, options.seq_len);
  command.integer("--batch-size", options.batch_size, kBatchSizes,
                  "Rows in a batch (default: enough for 1024 tokens)");
  add_device(command, options.device);
}

Command eval_command() {
  Command command{.name = "eval",
                  .summary = "Measure a model's mean loss on some data",
                  .example = "propane eval --model run --data held-out.txt --seq-len 256"};
  add_eval_flags(command, command.bind(run));
  return command;
}

}  // namespace propane::commands
