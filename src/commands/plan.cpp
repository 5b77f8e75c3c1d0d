// `propane plan`: one batch, compiled and costed but not run. It reads the model's config alone and
// allocates nothing of its size, unless it must calibrate or emit baked weights.
#include <algorithm>

#include "base/atomic_file.h"
#include "base/staged_folder.h"
#include "commands/commands.h"
#include "commands/cost_text.h"
#include "commands/model_source.h"
#include "commands/shared_flags.h"
#include "commands/tokenizer_source.h"
#include "compiler/summary.h"
#include "model/decoder.h"
#include "runtime/weight_file.h"
#include "target/check.h"

namespace propane::commands {
namespace {

namespace fs = std::filesystem;

struct PlanOptions {
  std::string model;
  int64_t batch_size = 1;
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
  if (device.quantize != Quantize::kNone && (options.lora.rank > 0 || device.recompute)) {
    throw Error("--quantize: plans a forward pass, and {} is for training; give one of them",
                device.recompute ? "--recompute" : "--lora-rank");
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

void emit(const compiler::Schedule& schedule, const runtime::WeightStore& weights,
          const fs::path& out) {
  for (const auto& [name, files] : schedule.programs) {
    const std::vector<std::byte> file = runtime::make_weight_file(files, weights);
    make_folder(file.empty() ? out / name : out / name / "weights");
    if (!file.empty()) write_file(out / name / "weights/weight.bin", file);
    write_file(out / name / "model.mil", files.text);
  }
}

void dump_ir(const graph::Model& model, const compiler::Decisions& decisions, const fs::path& out) {
  make_folder(out);
  int count = 0;
  compile(model, decisions, [&](std::string_view pass, const std::string& text) {
    write_file(out / fmt::format("{:02}-{}.txt", count++, pass), text);
  });
}

JsonValue as_json(const device::Planned& planned) {
  const compiler::Schedule& schedule = planned.schedule;
  const compiler::Decisions& decisions = schedule.decisions;
  const compiler::Summary summary = summarize(schedule);
  JsonValue json = {{"plan", decisions.layers.name},
                    {"chip", decisions.chip->name},
                    {"rates_of", target::timed_relative(*decisions.chip)},
                    {"batch_size", decisions.request.rows},
                    {"seq_len", decisions.request.seq},
                    {"passes", summary.micro_batches},
                    {"programs", schedule.programs.size()},
                    {"dispatches", summary.dispatches},
                    {"engine_flop_share", summary.engine_flop_share},
                    {"host_copy_bytes", summary.host_copy_bytes},
                    {"gradient_bytes", summary.gradient_bytes},
                    {"working_bytes", summary.scratch_bytes + summary.copy_bytes},
                    {"predicted_ms", predict_ms(schedule)},
                    {"baked", summary.baked_bytes > 0},
                    {"baked_bytes", summary.baked_bytes},
                    {"reasons", planned.reasons}};
  if (planned.baking && planned.baking->input_ms > 0) {
    json["predicted_baked_ms"] = planned.baking->baked_ms;
    json["predicted_input_ms"] = planned.baking->input_ms;
  }
  if (const quant::Int8& int8 = decisions.request.int8; int8.mode != Quantize::kNone) {
    json["int8_weight_share"] = share_in_int8(int8.calibration).weights;
    json["int8_activation_share"] = share_in_int8(int8.calibration).activations;
  }
  JsonValue& rows = json["by_program"] = JsonValue::array();
  for (const target::Cost& cost : predict_programs(schedule)) {
    rows.push_back(
        {{"name", schedule.programs[rows.size()].name}, {"calls", summary.calls[rows.size()]}});
    rows.back().update(json_of(cost));
  }
  return json;
}

std::string as_table(const std::string& model, const device::Planned& planned) {
  const compiler::Schedule& schedule = planned.schedule;
  const compiler::Decisions& decisions = schedule.decisions;
  const compiler::Summary summary = summarize(schedule);
  std::string text = fmt::format(
      "{}, {} x {} tokens, {} plan{}: {} micro-batch{} of {} x {}\nTimes are predicted for {}, and "
      "leave out the "
      "host's work.\n\n",
      model, decisions.request.rows, decisions.request.seq, decisions.layers.name,
      schedule.trains() ? "" : ", forward only", summary.micro_batches,
      summary.micro_batches == 1 ? "" : "es", decisions.micro_batch.rows, decisions.micro_batch.seq,
      describe_rates(*decisions.chip));
  size_t width = std::string_view("program").size();
  for (const auto& program : schedule.programs) width = std::max(width, program.name.size());
  const auto add_row = [&](std::string_view name, const auto&... cells) {
    text += fmt::format("{:<{}}", name, width);
    text += fmt::format(" {:>6} {:>11} {:>10} {:>9} {:>9}  {}", cells...);
    text.replace(text.find_last_not_of(' ') + 1, std::string::npos, "\n");
  };
  const auto ms = [](double value) { return fmt::format("{:.3f}", value); };
  add_row("program", "calls", "FLOPs/call", "bytes/call", "ms/call", "ms", "bound by");
  size_t index = 0;
  for (const target::Cost& cost : predict_programs(schedule)) {
    const int64_t calls = summary.calls[index];
    add_row(schedule.programs[index++].name, calls, with_prefix(cost.flops, "FLOP"),
            with_prefix(cost.bytes, "B"), ms(cost.predicted_ms),
            ms(cost.predicted_ms * static_cast<double>(calls)), name_of(cost.bound));
  }
  add_row("all", summary.dispatches, "", "", "", ms(predict_ms(schedule)), "");

  const auto bytes = [](auto count) { return with_prefix(static_cast<double>(count), "B"); };
  text += fmt::format(
      "\nMatmul work on the engine  {:.1f}%\n"
      "Copied by the host         {}\n"
      "Gradients read back        {}\n"
      "Surfaces and activations   {}\n",
      100 * summary.engine_flop_share, bytes(summary.host_copy_bytes),
      bytes(summary.gradient_bytes), bytes(summary.scratch_bytes + summary.copy_bytes));
  if (summary.baked_bytes > 0)
    text += fmt::format("Weights baked in           {}\n", bytes(summary.baked_bytes));
  if (const quant::Int8& int8 = decisions.request.int8; int8.mode != Quantize::kNone) {
    text += fmt::format("Weights in int8            {:.0f}%\n",
                        100 * share_in_int8(int8.calibration).weights);
  }
  text += "\nDecisions\n";
  for (const std::string& reason : planned.reasons) text += fmt::format("  {}\n", reason);
  return text;
}

ExitStatus run(const PlanOptions& options, Console& console) {
  check_flags(options);
  const Notify notify = console.notifier();
  const DeviceOptions& asked = options.device;
  // The target has no limit on memory, since the plan may be for a larger machine.
  const device::Target target{&target::find_chip(asked.chip), asked.plan, asked.bake};
  const bool int8 = asked.quantize != Quantize::kNone;
  const ModelSource source = ModelSource::find(
      options.model, notify, int8 ? ModelSource::Need::kTokenizer : ModelSource::Need::kConfig);
  compiler::Request request{.goal = int8 ? compiler::Goal::kLoss : compiler::Goal::kGradients,
                            .rows = options.batch_size,
                            .seq = source.sequence_length(options.seq_len, notify),
                            .recompute = asked.recompute,
                            .int8 = {asked.quantize}};
  const std::optional<model::Lora> lora = options.lora.resolve(source.config);
  const graph::Model model = model::build_decoder(source.config, int8 ? model::Lora{} : lora);
  device::Planned planned = device::plan(model, request, target);
  if (planned.refusal) throw *planned.refusal;

  const runtime::TensorSet none({});
  const bool reads = int8 || (planned.schedule.decisions.layers.baked && !options.emit.empty());
  std::vector<int32_t> tokens;
  if (int8) {
    TokenizerSource tokenizer("", &source, notify);
    tokens =
        read_calibration(asked.calibration, [&]() -> auto& { return tokenizer.get(); }, source);
  }
  runtime::WeightStore weights(model, none, reads ? source.weights(0) : Frozen{});
  if (reads) {
    request.int8 = calibrate_int8(weights, asked.quantize, target, tokens, notify);
    request.peaks = device::find_peaks(weights);
    planned = device::plan(model, request, target);
  }

  check_programs(planned.schedule, *target.chip);
  if (!options.emit.empty()) emit(planned.schedule, weights, options.emit);
  if (!options.dump_ir.empty()) dump_ir(model, planned.schedule.decisions, options.dump_ir);
  return console.finish(as_json(planned), as_table(options.model, planned));
}

}  // namespace

Command plan_command() {
  Command command{.name = "plan",
                  .summary = "Compile a training step for the engine, and predict its time",
                  .example = "propane plan --model stories110m --batch-size 4 --seq-len 256"};
  PlanOptions& options = command.bind(run);
  add_model(command, options.model).required();
  command.integer("--batch-size", options.batch_size, kBatchSizes, "Rows in the batch");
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
