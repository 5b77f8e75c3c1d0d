// `propane mil fmt`, `check` and `cost`.
#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "base/json_writer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/cost_text.h"
#include "commands/shared_flags.h"
#include "mil/parser.h"
#include "mil/printer.h"
#include "target/check.h"
#include "target/cost.h"

namespace propane::cli {
namespace {

struct Options {
  std::filesystem::path file;
  std::string chip;
  bool json = false;
};

struct Input {
  const mil::Program& program;
  std::string name;
  const target::Chip& chip;
  bool json;
};

Command on_program(Command command, ExitStatus (*run)(const Input&)) {
  auto options = std::make_shared<Options>();
  command.path("FILE", options->file, "A model.mil, or its folder").required();
  add_chip(command, options->chip);
  add_json(command, options->json);
  command.run = [options, run] {
    const target::Chip& chip = target::find_chip(options->chip);
    return run({mil::parse_file(options->file), mil::program_path(options->file).string(), chip,
                options->json});
  };
  return command;
}

ExitStatus format(const Input& input) {
  const std::string text = mil::print(input.program);
  print_result(input.json ? json_line({{"text", text}}) + "\n" : text);
  return kDone;
}

ExitStatus check(const Input& input) {
  const std::vector<target::Finding> findings = target::check(input.program, input.chip);
  const int64_t errors =
      std::ranges::count(findings, target::Severity::kError, &target::Finding::severity);
  const int64_t warnings = std::ssize(findings) - errors;
  std::string text;
  if (input.json) {
    JsonValue items = JsonValue::array();
    for (const target::Finding& finding : findings) {
      items.push_back({{"rule", finding.rule},
                       {"severity", name_of(finding.severity)},
                       {"line", finding.line},
                       {"message", finding.message},
                       {"rewrite", finding.rewrite},
                       {"chips", finding.chips},
                       {"grade", name_of(finding.grade)}});
    }
    text = json_line({{"chip", input.chip.name},
                      {"errors", errors},
                      {"warnings", warnings},
                      {"findings", items}});
  } else {
    for (const target::Finding& finding : findings) text += describe(finding, input.name) + "\n";
    text += fmt::format("{}: {} and {} for {}", input.name, counted(errors, "error"),
                        counted(warnings, "warning"), input.chip.name);
  }
  print_result(text + "\n");
  return errors > 0 ? kFindings : kDone;
}

ExitStatus cost(const Input& input) {
  const target::Cost cost = target::predict(input.program, input.chip, input.name);
  const bool refused = target::first_error(target::check(input.program, input.chip)) != nullptr;
  if (input.json) {
    JsonValue result = {{"chip", input.chip.name},
                        {"rates_of", target::timed_relative(input.chip)}};
    result.update(json_of(cost));
    const target::Work& work = cost.work;
    result["refused"] = refused;
    result["work"] = {{"fp16_flops", work.fp16_flops},
                      {"int8_flops", work.int8_flops},
                      {"vector_elements", work.vector_elements},
                      {"weight_bytes", work.weight_bytes},
                      {"slow_weight_bytes", work.slow_weight_bytes},
                      {"surface_bytes", work.surface_bytes}};
    print_result(json_line(result) + "\n");
    return kDone;
  }
  print_result(
      fmt::format("Predicted for {}: {:.3f} ms, bound by {}\n"
                  "  dispatch  {:9.3f} ms\n"
                  "  bandwidth {:9.3f} ms  {}\n"
                  "  compute   {:9.3f} ms  {}\n{}",
                  describe_rates(input.chip), cost.predicted_ms, name_of(cost.bound),
                  cost.dispatch_ms, cost.bandwidth_ms, with_prefix(cost.bytes, "B"),
                  cost.compute_ms, with_prefix(cost.flops, "FLOP"),
                  refused ? "The chip would refuse this program: see `propane mil check`.\n" : ""));
  return kDone;
}

}  // namespace

Command mil_fmt_command() {
  return on_program({.name = "fmt",
                     .summary = "Print a program as Apple's compiler lays it out",
                     .example = "propane mil fmt model.mil"},
                    format);
}

Command mil_check_command() {
  return on_program({.name = "check",
                     .summary = "List what a chip would refuse, get wrong or run slowly",
                     .example = "propane mil check model.mil --chip m1"},
                    check);
}

Command mil_cost_command() {
  return on_program({.name = "cost",
                     .summary = "Predict the time of one evaluation, and what bounds it",
                     .example = "propane mil cost model.mil --chip m4-max"},
                    cost);
}

}  // namespace propane::cli
