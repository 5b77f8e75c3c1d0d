// `propane bench train`

#include "base/error.h"
#include "commands/model_source.h"
#include "compiler/summary.h"
#include "model/decoder.h"
#include "tools/bench/command.h"
#include "tools/bench/train.h"
#include "train/adapters.h"
#include "train/rows.h"

namespace propane::tools::bench {
namespace {

struct Flags : BenchFlags {
  int64_t batch_size = 1;
  std::optional<int64_t> seq_len;
  commands::LoraOptions lora;
};

// Returns nothing if the chip would refuse the model, which is no reason not to time the CPU.
std::optional<double> predict_engine_ms(const Flags& flags, const graph::Model& model,
                                        const compiler::Request& request,
                                        const target::Chip& chip) {
  const device::Planned planned =
      device::plan(model, request, {&chip, flags.device.plan, flags.device.bake});
  return planned.refusal ? std::nullopt : std::optional(predict_ms(planned.schedule));
}

// They are the plans that ran, which on the Neural Engine may not be the one asked for.
std::vector<std::string_view> plans_of(const compiler::Decisions& decisions) {
  if (decisions.head.name == decisions.layers.name) return {decisions.layers.name};
  return {decisions.layers.name, decisions.head.name};
}

ExitStatus run(const Flags& flags, Console& console) {
  const Notify notify = console.notifier();
  const std::string name = flags.model_name();
  const commands::ModelSource source = commands::ModelSource::find(name, notify);
  const std::optional<model::Lora> lora = flags.lora.resolve(source.config);
  const int64_t rows = flags.batch_size;
  const int64_t seq =
      source.sequence_length(flags.small ? flags.seq_len.value_or(32) : flags.seq_len, notify);
  train::Rows::check_size(rows, seq);
  const graph::Model model = model::build_decoder(source.config, lora);
  const device::Device device = commands::open_device(flags.device, notify);
  const compiler::Request request = device.request(compiler::Goal::kGradients, rows, seq);
  device.check_fit(model, request, lora ? source.least_dtype() : DType::kF32);
  runtime::TensorSet trained(model.parameters());
  lora ? train::initialize_adapters(0, trained) : source.load(0, trained);
  runtime::WeightStore weights(model, trained, lora ? source.weights(0) : runtime::Frozen{});
  const TrainBench bench(weights, request);
  const auto session = device.open(weights, request);
  const Subject subject = subject_of(device, device.backend(*session));
  TrainBenchOptions options{.runs = flags.runs, .small = flags.small};
  if (subject.engine == nullptr) {
    options.predicted_engine_ms = predict_engine_ms(flags, model, request, *subject.chip);
  }
  Report report = bench.run(*session, subject, options);
  report.title = fmt::format("A training step of {}, {} x {} tokens{}", name, rows, seq,
                             lora ? fmt::format(", LoRA of rank {}", flags.lora.rank) : "");
  report.workload.update({{"model", name},
                          {"batch_size", rows},
                          {"seq_len", seq},
                          {"lora_rank", flags.lora.rank},
                          {"recompute", flags.device.recompute},
                          {"plans", plans_of(session->schedule().decisions)}});
  return print_report(report, console);
}

}  // namespace

Command bench_train_command() {
  Command command{.name = "train",
                  .summary = "A training step: its time by phase, and its share of peak",
                  .example = "propane bench train --model stories110m --batch-size 4"};
  Flags& flags = command.bind(run);
  add_model(command, flags.model).by_default("stories110m, or tiny with --small");
  command.integer("--batch-size", flags.batch_size, commands::kBatchSizes, "Rows in the batch");
  add_seq_len(command, flags.seq_len);
  add_lora(command, flags.lora);
  add_recompute(command, flags.device.recompute);
  add_bench_flags(command, flags);
  add_plan(command, flags.device.plan, flags.device.bake);
  return command;
}

}  // namespace propane::tools::bench
