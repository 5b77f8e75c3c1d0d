// `propane mil run`.
#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/json_writer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "commands/run_mil.h"
#include "commands/shared_flags.h"

namespace propane::cli {
namespace {

using engine::RangeFault;
using Kind = RangeFault::Kind;

struct Options {
  commands::MilRunOptions run;
  bool json = false;
};

std::string_view name_of(Kind kind) { return kind == Kind::kOverflow ? "overflow" : "underflow"; }

const RangeFault* first_of(Kind kind, const engine::Trace& trace) {
  const auto found = std::ranges::find(trace, kind, &RangeFault::kind);
  return found == trace.end() ? nullptr : &*found;
}

JsonValue json_of(const RangeFault* fault) {
  if (fault == nullptr) return nullptr;
  return {{"value", fault->value},       {"op", fault->op},
          {"line", fault->line},         {"count", fault->count},
          {"elements", fault->elements}, {"unrounded", fault->unrounded}};
}

std::string as_json(const commands::MilRunOptions& options, const commands::MilRunResult& result) {
  JsonValue outputs = JsonValue::array();
  for (const auto& [port, path] : result.outputs) {
    outputs.push_back({{"name", port.name},
                       {"dtype", port.type.dtype},
                       {"shape", port.type.shape.dims()},
                       {"path", path.string()}});
  }
  JsonValue object = {
      {"device", "emu"},
      {"chip", options.chip},
      {"numerics", options.numerics == engine::Numerics::kWide ? "wide" : "faithful"},
      {"outputs", outputs}};
  if (options.trace) {
    object["first_overflow"] = json_of(first_of(Kind::kOverflow, result.trace));
    object["first_underflow"] = json_of(first_of(Kind::kUnderflow, result.trace));
  }
  return json_line(object) + "\n";
}

std::string as_text(const commands::MilRunOptions& options, const commands::MilRunResult& result) {
  std::string text;
  for (const RangeFault& fault : result.trace) {
    if (&fault != first_of(fault.kind, result.trace)) continue;
    text += fmt::format(
        "First {}: `{}` ({}, line {}), in {} of {} elements. In fp32 the first is {:g}.\n",
        name_of(fault.kind), fault.value, fault.op, fault.line, fault.count, fault.elements,
        fault.unrounded);
  }
  if (options.trace && result.trace.empty()) text += "Every value stayed in range.\n";
  for (const auto& [port, path] : result.outputs) {
    text += fmt::format("{}: {} {}\n", path.string(), port.type.dtype, port.type.shape.str());
  }
  return text;
}

}  // namespace

Command mil_run_command() {
  auto options = std::make_shared<Options>();
  Command command{.name = "run",
                  .summary = "Run a program on the emulator, with a chip's arithmetic",
                  .example = "propane mil run model.mil --input x=x.npy --out results --trace"};
  command.path("FILE", options->run.program, "A model.mil, or its folder").required();
  command.texts("--input", options->run.inputs, "NAME=FILE.npy, once for each input");
  command.path("--out", options->run.out, "The folder for <output>.npy").required();
  add_chip(command, options->run.chip);
  add_numerics(command, options->run.numerics);
  command.toggle("--trace", options->run.trace,
                 "Name the first value that overflows or underflows");
  add_threads(command);
  add_json(command, options->json);
  command.run = [options] {
    Console console;
    const commands::MilRunResult result =
        commands::run_mil(options->run, [&](const std::string& line) { console.print(line); });
    print_result((options->json ? as_json : as_text)(options->run, result));
    return kDone;
  };
  return command;
}

}  // namespace propane::cli
