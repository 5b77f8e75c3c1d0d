// `propane plan`: a batch or an epoch, compiled and costed but not run. It reads the model's config
// alone and allocates nothing of its size, unless it must calibrate or emit baked weights.
#include <algorithm>

#include "base/atomic_file.h"
#include "base/staged_folder.h"
#include "commands/calibration.h"
#include "commands/commands.h"
#include "commands/data_source.h"
#include "commands/model_source.h"
#include "commands/plan_report.h"
#include "commands/shared_flags.h"
#include "commands/tokenizer_source.h"
#include "commands/train.h"
#include "compiler/summary.h"
#include "model/decoder.h"
#include "runtime/weight_file.h"
#include "target/check.h"
#include "train/rows.h"

namespace propane::commands {
namespace {

namespace fs = std::filesystem;

struct PlanOptions {
  std::string model, tokenizer;
  fs::path data;
  DataOptions reading;
  double val_fraction = TrainOptions().val_fraction;
  std::optional<int64_t> batch_size;
  int64_t accum = 1;
  std::optional<int64_t> seq_len;
  LoraOptions lora;
  DeviceOptions device;  // With int8, the plan is of the forward pass of `eval`.
  fs::path emit, dump_ir;
};

void check_flags(const PlanOptions& options) {
  const DeviceOptions& device = options.device;
  check_int8_flags(device.quantize, device.calibration, device.bake);
  if (!options.emit.empty()) check_writable_folder(options.emit, Setting::kEmit);
  if (!options.dump_ir.empty()) check_writable_folder(options.dump_ir, Setting::kDumpIr);
  if (options.accum > 1 && options.data.empty())
    throw Error("--accum: shapes an epoch's steps, so add --data, or leave it out");
  const char* for_training = device.recompute        ? "--recompute"
                             : options.lora.rank > 0 ? "--lora-rank"
                             : !options.data.empty() ? "--data"
                                                     : nullptr;
  if (device.quantize != Quantize::kNone && for_training != nullptr) {
    throw Error("--quantize: plans a forward pass, and {} is for training; give one of them",
                for_training);
  }
}

void check_programs(const compiler::Schedule& schedule, const target::Chip& chip) {
  for (const auto& [name, files] : schedule.programs) {
    const std::vector<target::Finding> findings = target::check(*files.tree, chip);
    if (const target::Finding* error = target::first_error(findings)) {
      throw Error("{} would refuse {} ({}, rule {}); use a smaller model or --seq-len", chip.name,
                  name, error->message, error->rule);
    }
  }
}

void dump_ir(const graph::Model& model, const compiler::Decisions& decisions, const fs::path& out) {
  make_folder(out);
  int count = 0;
  compile(model, decisions, [&](std::string_view pass, const std::string& text) {
    write_file(out / fmt::format("{:02}-{}.txt", count++, pass), text);
  });
}

// Packs each of the epoch's batches as the trainer would.
Epoch count_epoch(const data::Windows& windows, const train::Settings& settings,
                  const compiler::Schedule& schedule) {
  const compiler::Decisions& decisions = schedule.decisions;
  const int64_t rows = settings.batch_size, accum = settings.accum;
  Epoch epoch{windows.token_count(), ceil_div(windows.size(), rows * accum)};
  if (!windows.is_ragged()) {
    epoch.micro_batches = epoch.steps * accum * summarize(schedule).micro_batches;
    return epoch;
  }
  const int64_t at_once = train::Rows::batches_at_once(windows, rows, accum);
  train::Rows reader(rows, decisions.request.seq, at_once);
  runtime::Packer packer(decisions.request.seq, decisions.micro_batch);
  for (int64_t step = 0; step < epoch.steps; ++step) {
    for (int64_t i = 0; i < accum; i += at_once) {
      const runtime::Batch batch = reader.draw(windows, settings.order(), (step * accum + i) * rows,
                                               std::min(at_once, accum - i), rows);
      packer.read(batch.tokens, batch.targets);
      epoch.micro_batches += packer.assign();
    }
  }
  return epoch;
}

ExitStatus run(const PlanOptions& options, Console& console) {
  check_flags(options);
  const Notify notify = console.notifier();
  const DeviceOptions& asked = options.device;
  // The target has no limit on memory, since the plan may be for a larger machine.
  const device::Target target{&target::find_chip(asked.chip), asked.plan, asked.bake};
  const bool int8 = asked.quantize != Quantize::kNone;
  const bool has_data = !options.data.empty();
  ModelSource source = ModelSource::find(
      options.model, notify,
      int8 || has_data ? ModelSource::Need::kTokenizer : ModelSource::Need::kConfig);
  train::Settings settings{.accum = options.accum};
  settings.batch_size = options.batch_size.value_or(has_data ? settings.batch_size : 1);
  compiler::Request request{.goal = int8 ? compiler::Goal::kLoss : compiler::Goal::kGradients,
                            .rows = settings.batch_size,
                            .recompute = asked.recompute,
                            .int8 = {asked.quantize}};
  std::optional<TokenizerSource> tokenizer;
  if (int8 || has_data) tokenizer.emplace(options.tokenizer, &source, notify).resize_preset(source);
  std::optional<TrainingData> data;
  if (has_data) {
    data = DataSource(options.data, options.reading, *tokenizer, &source, notify)
               .for_training(options.seq_len, options.val_fraction);
    const int64_t at_once = train::Rows::batches_at_once(data->train, request.rows, settings.accum);
    train::Rows::describe(data->train, data->validation, settings.order(), at_once * request.rows,
                          request);
  } else {
    request.seq = source.sequence_length(options.seq_len, notify);
  }
  const std::optional<model::Lora> lora = options.lora.resolve(source.config);
  const graph::Model model = model::build_decoder(source.config, int8 ? model::Lora{} : lora);
  device::Planned planned = device::plan(model, request, target);
  if (planned.refusal) throw *planned.refusal;

  const bool reads = int8 || (planned.schedule.decisions.layers.baked && !options.emit.empty());
  std::vector<int32_t> tokens;
  if (int8) {
    tokens =
        read_calibration(asked.calibration, [&]() -> auto& { return tokenizer->get(); }, source);
  }
  const runtime::TensorSet adapters(reads ? model.parameters() : std::vector<graph::Parameter>());
  runtime::WeightStore weights(model, adapters, reads ? source.weights(0) : Frozen{});
  if (reads) {
    request.int8 = calibrate_int8(weights, asked.quantize, target, tokens, notify);
    request.peaks = device::find_peaks(weights);
    planned = device::plan(model, request, target);
  }

  check_programs(planned.schedule, *target.chip);
  if (!options.emit.empty()) {
    for (const auto& [name, files] : planned.schedule.programs)
      runtime::write_program(files, weights, options.emit / name);
  }
  if (!options.dump_ir.empty()) dump_ir(model, planned.schedule.decisions, options.dump_ir);
  PlanReport report{options.model, model, planned};
  if (data) report.epoch = count_epoch(data->train, settings, planned.schedule);
  return console.finish(as_json(report), as_text(report));
}

}  // namespace

Command plan_command() {
  Command command{
      .name = "plan",
      .summary = "Compile a training step for the engine, and predict its time and memory",
      .example = "propane plan --model stories110m --batch-size 4 --seq-len 256"};
  PlanOptions& options = command.bind(run);
  add_model(command, options.model).required();
  add_data(command, options.data, options.reading);
  add_tokenizer(command, options.tokenizer);
  add_val_fraction(command, options.val_fraction, "Share of --data that train would hold out");
  command.integer("--batch-size", options.batch_size, kBatchSizes, "Rows in a batch")
      .by_default(fmt::format("1, or with --data {}", train::Settings().batch_size));
  add_accum(command, options.accum, "Batches in a step of --data");
  add_seq_len(command, options.seq_len);
  add_lora(command, options.lora);
  add_recompute(command, options.device.recompute);
  add_quantize(command, options.device.quantize, options.device.calibration);
  add_plan(command, options.device.plan, options.device.bake);
  add_chip(command, options.device.chip);
  command.path("--emit", options.emit, "Write each program to DIR/<program>/model.mil")
      .shown_as("DIR");
  command.path("--dump-ir", options.dump_ir, "Write a text file after each compiler pass")
      .shown_as("DIR");
  return command;
}

}  // namespace propane::commands
