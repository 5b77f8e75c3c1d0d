// `propane plan`.
#include "commands/plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "commands/commands.h"
#include "commands/cost_text.h"

namespace propane::commands {
namespace {

JsonValue as_json(const PlanOptions& options, const PlanResult& result) {
  JsonValue rows = JsonValue::array();
  for (const PlannedProgram& program : result.programs) {
    rows.push_back({{"name", program.name}, {"calls", program.calls}});
    rows.back().update(json_of(program.cost));
  }
  JsonValue json = {{"plan", name_of(options.plan)},
                    {"chip", result.chip->name},
                    {"rates_of", target::timed_relative(*result.chip)},
                    {"batch_size", options.batch_size},
                    {"seq_len", result.seq_len},
                    {"passes", result.summary.passes},
                    {"programs", result.programs.size()},
                    {"dispatches", result.summary.dispatches},
                    {"engine_flop_share", result.summary.engine_flop_share},
                    {"host_copy_bytes", result.summary.host_copy_bytes},
                    {"gradient_bytes", result.summary.gradient_bytes},
                    {"working_bytes", result.working_bytes},
                    {"predicted_ms", result.predicted_ms},
                    {"baked", result.baked_bytes > 0},
                    {"baked_bytes", result.baked_bytes}};
  if (result.baking && result.baking->input_ms > 0) {
    const auto passes = static_cast<double>(result.summary.passes);
    json["predicted_baked_ms"] = passes * result.baking->baked_ms;
    json["predicted_input_ms"] = passes * result.baking->input_ms;
  }
  if (result.int8) {
    json["int8_weight_share"] = result.int8->weights;
    json["int8_activation_share"] = result.int8->activations;
  }
  json["by_program"] = rows;
  return json;
}

std::string describe_baking(const PlanResult& result) {
  if (!result.baking) return "";
  const compiler::BakingChoice& choice = *result.baking;
  const auto passes = static_cast<double>(result.summary.passes);
  std::string text = "\nFrozen weights             ";
  if (!choice.within_ration)
    return text + fmt::format("inputs: baking would take {} programs", choice.programs);
  if (!choice.bakes)
    return text + fmt::format("inputs: baked, they would take {:.3f} ms", passes * choice.baked_ms);
  text += with_prefix(static_cast<double>(result.baked_bytes), "B") + " baked in";
  if (result.int8) return text + fmt::format(", {:.0f}% in int8", 100 * result.int8->weights);
  return text + fmt::format(": as inputs, they would take {:.3f} ms", passes * choice.input_ms);
}

std::string as_table(const PlanOptions& options, const PlanResult& result) {
  const compiler::Summary& summary = result.summary;
  std::string text = fmt::format(
      "{}, {} x {} tokens, {} plan{}: {} of {} x {}\nTimes are predicted for {}, and leave out the "
      "host's work.\n\n",
      options.model, options.batch_size, result.seq_len, name_of(options.plan),
      result.int8 ? ", forward only" : "",
      summary.passes == 1 ? "1 pass" : fmt::format("{} passes", summary.passes), result.pass.rows,
      result.pass.seq, describe_rates(*result.chip));

  size_t width = std::string_view("program").size();
  for (const PlannedProgram& program : result.programs)
    width = std::max(width, program.name.size());
  const auto add_row = [&](std::string_view name, const auto&... cells) {
    text += fmt::format("{:<{}}", name, width);
    text += fmt::format(" {:>6} {:>11} {:>10} {:>9} {:>9}  {}", cells...);
    text.replace(text.find_last_not_of(' ') + 1, std::string::npos, "\n");
  };
  const auto ms = [](double value) { return fmt::format("{:.3f}", value); };
  add_row("program", "calls", "FLOPs/call", "bytes/call", "ms/call", "ms", "bound by");
  for (const auto& [name, calls, cost] : result.programs) {
    add_row(name, calls, with_prefix(cost.flops, "FLOP"), with_prefix(cost.bytes, "B"),
            ms(cost.predicted_ms), ms(cost.predicted_ms * static_cast<double>(calls)),
            name_of(cost.bound));
  }
  add_row("all", summary.dispatches, "", "", "", ms(result.predicted_ms), "");

  return text +
         fmt::format(
             "\nMatmul work on the engine  {:.1f}%\n"
             "Copied by the host         {}\n"
             "Gradients read back        {}\n"
             "Surfaces and activations   {}",
             100 * summary.engine_flop_share,
             with_prefix(static_cast<double>(summary.host_copy_bytes), "B"),
             with_prefix(static_cast<double>(summary.gradient_bytes), "B"),
             with_prefix(static_cast<double>(result.working_bytes), "B")) +
         describe_baking(result);
}

ExitStatus run(const PlanOptions& options, Console& console) {
  const PlanResult result = plan_model(options, console.notifier());
  return console.finish(as_json(options, result), as_table(options, result) + "\n");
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
  add_recompute(command, options.recompute);
  add_quantize(command, options.quantize, options.calibration);
  add_plan(command, options.plan, options.bake);
  add_chip(command, options.chip);
  command.path("--emit", options.emit, "Write each program to DIR/<program>/model.mil")
      .shown_as("DIR");
  return command;
}

}  // namespace propane::commands
