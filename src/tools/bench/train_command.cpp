// `propane bench train`
#include <algorithm>

#include "base/error.h"
#include "commands/model_source.h"
#include "commands/plan.h"
#include "model/decoder.h"
#include "tools/bench/command.h"
#include "tools/bench/train.h"
#include "train/adapters.h"
#include "train/rows.h"

namespace propane::tools::bench {
namespace {

struct Flags : BenchFlags {
  std::string model;
  int64_t batch_size = 1;
  std::optional<int64_t> seq_len;
  commands::LoraOptions lora;
};

// Empty if the chip would refuse the model, which is no reason not to time the CPU.
std::optional<double> predict_engine_ms(const Flags& flags, const std::string& model, int64_t seq,
                                        const target::Chip& chip) {
  commands::PlanOptions options;
  options.model = model;
  options.batch_size = flags.batch_size;
  options.seq_len = seq;
  options.plan = flags.device.plan;
  options.chip = chip.name;
  options.lora = flags.lora;
  options.recompute = flags.device.recompute;
  options.bake = flags.device.bake;
  try {
    return commands::plan_model(options).predicted_ms;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Those that ran, which on the Neural Engine may not be the one asked for.
std::vector<std::string_view> plans_of(const compiler::Options& options) {
  std::vector<std::string_view> names;
  for (const compiler::Plan plan :
       options.block_plans.empty() ? std::vector{options.plan} : options.block_plans) {
    if (std::ranges::count(names, name_of(plan)) == 0) names.push_back(name_of(plan));
  }
  return names;
}

ExitStatus run(const Flags& flags, Console& console) {
  constexpr auto kGoal = compiler::Goal::kGradients;
  const Notify notify = console.notifier();
  const std::string name = !flags.model.empty() ? flags.model
                           : flags.small        ? "tiny"
                                                : "stories110m";
  const commands::ModelSource source = commands::ModelSource::find(name, notify);
  const std::optional<model::Lora> lora = flags.lora.resolve(source.config);
  const int64_t rows = flags.batch_size;
  const int64_t seq =
      source.sequence_length(flags.small ? flags.seq_len.value_or(32) : flags.seq_len, notify);
  train::Rows::check_size(rows, seq);
  const graph::Model model = model::build_decoder(source.config, lora);
  commands::Device device(flags.device, notify);
  device.check_fit(model, kGoal, rows, seq, lora ? source.least_dtype() : DType::kF32);
  const commands::Frozen frozen = lora ? source.weights(0) : commands::Frozen{};
  runtime::TensorSet weights(model.parameters());
  if (lora) {
    train::initialize_adapters(0, weights);
  } else {
    source.load(0, weights);
  }

  TrainBench bench(
      model, weights, source.config.vocab_size,
      {.rows = rows, .seq = seq, .recompute = flags.device.recompute, .frozen_dtype = frozen.dtype},
      frozen.read);
  const auto session = device.open(model, weights, kGoal, rows, seq, frozen);
  const Subject subject = subject_of(device);
  TrainBenchOptions options{.runs = flags.runs, .small = flags.small};
  if (subject.engine == nullptr) {
    options.predicted_engine_ms = predict_engine_ms(flags, name, seq, *subject.chip);
  }
  Report report = bench.run(*session, subject, options);
  report.title = fmt::format("A training step of {}, {} x {} tokens{}", name, rows, seq,
                             lora ? fmt::format(", LoRA of rank {}", flags.lora.rank) : "");
  report.workload.update({{"model", name},
                          {"batch_size", rows},
                          {"seq_len", seq},
                          {"lora_rank", flags.lora.rank},
                          {"recompute", flags.device.recompute},
                          {"plans", plans_of(device.options())}});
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
