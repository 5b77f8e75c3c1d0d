// `propane mil fmt`, `check` and `cost`.
#include <fmt/format.h>

#include <algorithm>

#include "commands/commands.h"
#include "commands/cost_text.h"
#include "mil/parser.h"
#include "mil/printer.h"
#include "target/check.h"
#include "target/cost.h"

namespace propane::commands {
namespace {

struct Options {
  std::filesystem::path file;
  std::string chip = target::kDefaultChip;
};

struct Input {
  explicit Input(const Options& options)
      : chip(target::find_chip(options.chip)),
        program(mil::parse_file(options.file)),
        name(mil::program_path(options.file).string()) {}

  const target::Chip& chip;
  mil::Program program;
  std::string name;
};

Command on_program(Command command, ExitStatus (*run)(const Options&, Console&)) {
  Options& options = command.bind(run);
  command.path("FILE", options.file, "A model.mil, or its folder").required();
  add_chip(command, options.chip);
  return command;
}

ExitStatus format(const Options& options, Console& console) {
  const std::string text = mil::print(Input(options).program);
  return console.finish({{"text", text}}, text);
}

// A folder that holds no program of its own stands for those of its folders, as `plan` emits them.
std::vector<std::filesystem::path> programs_in(const std::filesystem::path& path) {
  std::vector<std::filesystem::path> found;
  std::error_code ignored;  // The parser reports a path that cannot be read.
  if (!exists(mil::program_path(path), ignored)) {
    for (const auto& entry : std::filesystem::directory_iterator(path, ignored)) {
      if (exists(entry.path() / "model.mil", ignored)) found.push_back(entry.path());
    }
  }
  std::ranges::sort(found);
  return found.empty() ? std::vector{path} : found;
}

ExitStatus check(const Options& options, Console& console) {
  const std::vector<std::filesystem::path> programs = programs_in(options.file);
  const std::string_view chip = target::find_chip(options.chip).name;
  JsonValue items = JsonValue::array();
  std::string text, name;
  int64_t errors = 0, warnings = 0;
  for (const std::filesystem::path& path : programs) {
    const Input input({path, options.chip});
    name = input.name;
    for (const target::Finding& finding : target::check(input.program, input.chip)) {
      ++(finding.severity == target::Severity::kError ? errors : warnings);
      items.push_back({{"rule", finding.rule},
                       {"severity", name_of(finding.severity)},
                       {"file", name},
                       {"line", finding.line},
                       {"message", finding.message},
                       {"rewrite", finding.rewrite},
                       {"chips", finding.chips},
                       {"grade", name_of(finding.grade)}});
      text += describe(finding, name) + "\n";
    }
  }
  if (programs.size() > 1) name = fmt::format("{} programs", programs.size());
  text += fmt::format("{}: {} error{} and {} warning{} for {}\n", name, errors,
                      errors == 1 ? "" : "s", warnings, warnings == 1 ? "" : "s", chip);
  return console.finish({{"chip", chip},
                         {"programs", programs.size()},
                         {"errors", errors},
                         {"warnings", warnings},
                         {"findings", items}},
                        text, errors > 0 ? kFindings : kDone);
}

JsonValue counts_of(const target::Work& work) {
  JsonValue counts = JsonValue::object();
  for (const target::Count& count : target::kCounts) counts[count.name] = work.*count.member;
  return counts;
}

ExitStatus cost(const Options& options, Console& console) {
  const Input input(options);
  const target::Cost cost = target::predict(input.program, input.chip, input.name);
  const bool refused = target::first_error(target::check(input.program, input.chip)) != nullptr;
  JsonValue result = {{"chip", input.chip.name}, {"rates_of", target::timed_relative(input.chip)}};
  result.update(json_of(cost));
  result["with_copies_ms"] = cost.predicted_ms + cost.copy_ms;
  result["port_bytes"] = cost.port_bytes;
  result["refused"] = refused;
  result["work"] = counts_of(cost.work);
  JsonValue by_task = JsonValue::array();
  for (const target::TaskCost& task : cost.tasks) {
    by_task.push_back({{"op", task.op},
                       {"line", task.line},
                       {"bandwidth_ms", task.bandwidth_ms},
                       {"compute_ms", task.compute_ms},
                       {"work", counts_of(task.work)}});
  }
  result["by_task"] = std::move(by_task);
  return console.finish(
      result,
      fmt::format("Predicted for {}: {:.3f} ms, bound by {}\n"
                  "  dispatch  {:9.3f} ms\n"
                  "  bandwidth {:9.3f} ms  {}\n"
                  "  compute   {:9.3f} ms  {} in {:.0f} task{}\n"
                  "With the host's copies of inputs and outputs: {:.3f} ms\n{}",
                  describe_rates(input.chip), cost.predicted_ms, name_of(cost.bound),
                  cost.dispatch_ms, cost.bandwidth_ms, with_prefix(cost.bytes, "B"),
                  cost.compute_ms, with_prefix(cost.flops, "FLOP"), cost.work.tasks,
                  cost.work.tasks == 1 ? "" : "s", cost.predicted_ms + cost.copy_ms,
                  refused ? "The chip would refuse this program: see `propane mil check`.\n" : ""));
}

}  // namespace

Command mil_command() {
  Command mil{.name = "mil",
              .summary = "Work with programs in MIL, the Neural Engine's language",
              .example = "propane mil check model.mil --chip m1"};
  mil.commands = {
      on_program(
          {"fmt", "Print a program as Apple's compiler lays it out", "propane mil fmt model.mil"},
          format),
      on_program({"check", "List what a chip would refuse, get wrong or run slowly", mil.example},
                 check),
      on_program({"cost", "Predict the time of one evaluation, and what bounds it",
                  "propane mil cost model.mil --chip m4-max"},
                 cost),
      mil_run_command()};
  return mil;
}

}  // namespace propane::commands
