// `propane mil run`: runs a program on the emulator, from .npy files to .npy files.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/atomic_file.h"
#include "base/error.h"
#include "commands/commands.h"
#include "engine/arrays.h"
#include "formats/npy.h"
#include "mil/parser.h"
#include "mil/scope.h"
#include "mil/values.h"
#include "mil/weight_folder.h"
#include "target/check.h"

namespace propane::commands {
namespace {

namespace fs = std::filesystem;
using Kind = mil::ElementType::Kind;

// This takes a few minutes. The largest published probe, an 8192 x 8192 product, is a quarter.
constexpr double kMaxOperations = 4.5e12;

struct Options {
  fs::path program;                 // This is a model.mil, or its folder.
  std::vector<std::string> inputs;  // Each is NAME=PATH.
  fs::path out;
  std::string chip = target::kDefaultChip;
  engine::Numerics numerics = engine::Numerics::kFaithful;
  bool trace = false;
};

std::map<std::string, fs::path> input_paths(const std::vector<std::string>& given,
                                            const std::vector<engine::Port>& ports) {
  std::string names;
  for (const engine::Port& port : ports) names += (names.empty() ? "" : ", ") + port.name;
  std::map<std::string, fs::path> paths;
  for (const std::string& pair : given) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos || equals == 0 || equals + 1 == pair.size()) {
      throw Error("--input {}: not of the form NAME=FILE; write, for example, {}=x.npy", pair,
                  ports.empty() ? "x" : ports[0].name);
    }
    const std::string name = pair.substr(0, equals);
    if (std::ranges::find(ports, name, &engine::Port::name) == ports.end()) {
      throw Error("--input {}: the program has no input `{}`; its inputs are: {}", pair, name,
                  ports.empty() ? "none" : names);
    }
    if (!paths.emplace(name, pair.substr(equals + 1)).second) {
      throw Error("--input {}: `{}` is given twice; give it once", pair, name);
    }
  }
  for (const auto& [name, type] : ports) {
    if (!paths.contains(name)) {
      throw Error("--input: the program needs `{0}`, {1} {2}; add --input {0}=FILE.npy", name,
                  type.dtype, type.shape.str());
    }
  }
  return paths;
}

void require_integers(const fs::path& path, const engine::Port& port,
                      const std::vector<double>& values) {
  const auto [low, high] = engine::integer_range(port.type);
  for (const double value : values) {
    if (value != std::trunc(value) || value < low || value > high) {
      throw Error("{}: it holds {}, and `{}` is {}; save whole numbers from {} to {}",
                  path.string(), value, port.name, port.type.dtype, low, high);
    }
  }
}

// Rounds the array to the port's type. What that loses goes into `trace`.
std::vector<float> read_input(const fs::path& path, const engine::Port& port, int line,
                              engine::Trace& trace) {
  const formats::NpyArray array = formats::read_npy(path);
  if (array.shape != port.type.shape) {
    throw Error("{}: its shape is {}, and `{}` is {}; reshape the array, or name another file",
                path.string(), array.shape.str(), port.name, port.type.shape.str());
  }
  if (!port.type.dtype.starts_with("fp")) require_integers(path, port, array.values);
  engine::RangeTally tally(port.name, "input", line);
  std::vector<float> values(array.values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(mil::round_to(port.type.dtype, array.values[i]));
    // The engine reads NaN as infinity, which the trace would otherwise pass over as inherited.
    tally.add(std::isnan(values[i]) ? INFINITY : values[i], array.values[i],
              !std::isinf(array.values[i]));
  }
  tally.report(trace);
  return values;
}

std::string descr_of(const engine::TensorType& type) {
  const Kind kind = mil::find_element_type(type.dtype)->kind;
  const char letter = kind == Kind::kFloat    ? 'f'
                      : kind == Kind::kSigned ? 'i'
                      : kind == Kind::kBool   ? 'b'
                                              : 'u';
  return fmt::format("{}{}{}", type.element_bytes() == 1 ? '|' : '<', letter, type.element_bytes());
}

// Reports the first overflow and the first underflow, in the order in which they happened.
void report_faults(const engine::Trace& trace, JsonValue& json, std::string& text) {
  json["first_overflow"] = nullptr;
  json["first_underflow"] = nullptr;
  if (trace.empty()) text += "Every value stayed in range.\n";
  for (const engine::RangeFault& fault : trace) {
    const std::string kind =
        fault.kind == engine::RangeFault::Kind::kOverflow ? "overflow" : "underflow";
    JsonValue& first = json["first_" + kind];
    if (!first.is_null()) continue;
    first = {{"value", fault.value},       {"op", fault.op},
             {"line", fault.line},         {"count", fault.count},
             {"elements", fault.elements}, {"unrounded", fault.unrounded}};
    text += fmt::format(
        "First {}: `{}` ({}, line {}), in {} of {} elements. In fp32 the first is {:g}.\n", kind,
        fault.value, fault.op, fault.line, fault.count, fault.elements, fault.unrounded);
  }
}

ExitStatus run(const Options& options, Console& console) {
  const target::Chip& chip = target::find_chip(options.chip);
  const fs::path source = mil::program_path(options.program);
  const mil::Program program = mil::parse_file(source);
  const auto emulator = engine::make_emulator(chip, options.numerics);

  mil::WeightFolder weights(source.parent_path());
  engine::Trace ops_trace;
  std::unique_ptr<engine::Program> loaded;
  try {
    loaded = emulator->load(program,
                            {.source_name = source.string(),
                             .weights = [&](const std::string& name) { return weights.open(name); },
                             .trace = options.trace ? &ops_trace : nullptr,
                             .max_operations = kMaxOperations});
  } catch (const DeviceError& refusal) {
    throw Error("{}", refusal.what());  // The program is the user's, and so is the remedy.
  }

  const auto paths = input_paths(options.inputs, loaded->inputs());
  const int line = mil::main_function(program).location.line;
  engine::Trace inputs_trace;
  engine::Arrays inputs;
  for (const engine::Port& port : loaded->inputs()) {
    inputs[port.name] = read_input(paths.at(port.name), port, line, inputs_trace);
  }
  make_folder(options.out);
  std::set<std::string> rules;
  for (const target::Finding& finding : target::check(program, chip)) {
    if (rules.emplace(finding.rule).second)
      console.print(target::describe(finding, source.string()));
  }
  for (const engine::RangeFault& fault : inputs_trace) {
    if (fault.kind != engine::RangeFault::Kind::kOverflow) continue;
    console.print(
        fmt::format("{}: warning: {} of its elements become infinity, the first of them {}",
                    paths.at(fault.value).string(), fault.count, fault.unrounded));
  }

  const engine::Arrays outputs = engine::run_on_arrays(*emulator, *loaded, inputs);
  JsonValue json = {{"device", "emu"},
                    {"chip", options.chip},
                    {"numerics", options.numerics == engine::Numerics::kWide ? "wide" : "faithful"},
                    {"outputs", JsonValue::array()}};
  std::string text;
  inputs_trace.insert(inputs_trace.end(), ops_trace.begin(), ops_trace.end());
  if (options.trace) report_faults(inputs_trace, json, text);
  for (const auto& [name, type] : loaded->outputs()) {
    const std::string path = options.out / (name + ".npy");
    formats::write_npy(path, descr_of(type), type.shape, outputs.at(name));
    json["outputs"].push_back(
        {{"name", name}, {"dtype", type.dtype}, {"shape", type.shape.dims()}, {"path", path}});
    text += fmt::format("{}: {} {}\n", path, type.dtype, type.shape.str());
  }
  return console.finish(json, text);
}

}  // namespace

Command mil_run_command() {
  Command command{.name = "run",
                  .summary = "Run a program on the emulator, with a chip's arithmetic",
                  .example = "propane mil run model.mil --input x=x.npy --out results --trace"};
  Options& options = command.bind(run);
  command.path("FILE", options.program, "A model.mil, or its folder").required();
  command.texts("--input", options.inputs, "NAME=FILE.npy, once for each input");
  command.path("--out", options.out, "The folder for <output>.npy").required();
  add_chip(command, options.chip);
  add_numerics(command, options.numerics);
  command.toggle("--trace", options.trace, "Name the first value that overflows or underflows");
  add_threads(command);
  return command;
}

}  // namespace propane::commands
