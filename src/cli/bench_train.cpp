// `propane bench train`
#include <algorithm>
#include <memory>

#include "base/error.h"
#include "cli/bench.h"
#include "cli/console.h"
#include "commands/model_source.h"
#include "commands/plan.h"
#include "commands/shared_flags.h"
#include "model/decoder.h"
#include "tools/bench/train.h"
#include "train/adapters.h"
#include "train/rows.h"

namespace propane::cli {
namespace {

struct Flags : BenchFlags {
  std::optional<std::string> model;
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

ExitStatus run(const Flags& flags) {
  constexpr auto kGoal = compiler::Goal::kGradients;
  Console console;
  const Notify notify = console.notifier();
  const std::string name = flags.model.value_or(flags.small ? "tiny" : "stories110m");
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

  tools::bench::TrainBench bench(
      model, weights, source.config.vocab_size,
      {.rows = rows, .seq = seq, .recompute = flags.device.recompute, .frozen_dtype = frozen.dtype},
      frozen.read);
  const auto session = device.open(model, weights, kGoal, rows, seq, frozen);
  const tools::bench::Subject subject = subject_of(device);
  tools::bench::TrainBenchOptions options{.runs = flags.runs, .small = flags.small};
  if (subject.engine == nullptr) {
    options.predicted_engine_ms = predict_engine_ms(flags, name, seq, *subject.chip);
  }
  tools::bench::Report report = bench.run(*session, subject, options);
  report.title = fmt::format("A training step of {}, {} x {} tokens{}", name, rows, seq,
                             lora ? fmt::format(", LoRA of rank {}", flags.lora.rank) : "");
  report.workload.update({{"model", name},
                          {"batch_size", rows},
                          {"seq_len", seq},
                          {"lora_rank", flags.lora.rank},
                          {"recompute", flags.device.recompute},
                          {"plans", plans_of(device.options())}});
  return print_report(report, flags);
}

}  // namespace

Command bench_train_command() {
  auto flags = std::make_shared<Flags>();
  Command command{.name = "train",
                  .summary = "A training step: its time by phase, and its share of peak",
                  .example = "propane bench train --model stories110m --batch-size 4"};
  command.custom("--model", "MODEL", "As for train (default: stories110m, or tiny with --small)",
                 [flags](const std::string& name) { flags->model = name; });
  command.integer("--batch-size", flags->batch_size, commands::kBatchSizes, "Rows in the batch");
  add_seq_len(command, flags->seq_len);
  add_lora(command, flags->lora);
  add_recompute(command, flags->device.recompute);
  add_bench_flags(command, *flags);
  // A gradient through int8 could not be held to fp32's.
  std::erase_if(command.flags, [](const Flag& flag) {
    return flag.names == "--quantize" || flag.names == "--calibration";
  });
  command.run = [flags] { return run(*flags); };
  return command;
}

}  // namespace propane::cli
