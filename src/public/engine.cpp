// The engines, programs and checker of propane/engine.h.
#include "propane/engine.h"

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/ane/driver.h"
#include "engine/ane/machine.h"
#include "engine/emu/emulator.h"
#include "mil/join_weights.h"
#include "mil/parser.h"
#include "mil/printer.h"
#include "public/entry.h"
#include "public/loaded_program.h"
#include "target/check.h"

struct propane_engine {
  std::shared_ptr<propane::engine::Engine> engine;  // Its programs share it.
  std::atomic<uint64_t> compile_count = 0;
};

struct propane_program : propane::entry::LoadedProgram {
  using LoadedProgram::LoadedProgram;
};

struct propane_findings {
  std::deque<std::string> texts;  // The findings point into these.
  std::vector<propane_finding> findings;
};

namespace propane::entry {
namespace {

const target::Chip& chip_named(const char* name) {
  return target::find_chip(name != nullptr ? name : target::kDefaultChip);
}

engine::Numerics numerics_named(const char* name) {
  const std::string_view word = name != nullptr ? name : "faithful";
  if (word == "faithful") return engine::Numerics::kFaithful;
  if (word == "wide") return engine::Numerics::kWide;
  throw Error("there are no numerics '{}'; choose faithful or wide", word);
}

std::unique_ptr<engine::Engine> open_engine(std::string_view device, const target::Chip& chip,
                                            engine::Numerics numerics) {
  if (device == "emu") return engine::make_emulator(chip, numerics);
  if (device != "ane") throw Error("there is no device '{}'; choose ane or emu", device);
  const target::Chip* own = engine::describe_machine().chip;
  return engine::make_driver(engine::default_route(), own != nullptr ? *own : chip);
}

Bytes bytes_at(const void* data, size_t size, std::string_view name) {
  if (size > 0) required(data, name);
  return {static_cast<const std::byte*>(data), size};
}

std::unique_ptr<propane_program> compile(propane_engine* on, std::string_view text, Bytes weights) {
  auto program = std::make_unique<propane_program>(required(on, "engine")->engine, text, weights);
  ++on->compile_count;
  return program;
}

std::unique_ptr<propane_program> compile_joined(propane_engine* on, std::string_view text,
                                                const propane_weight_file* files, size_t count) {
  if (count > 0) required(files, "files");
  std::map<std::string, Bytes> by_path;
  for (const propane_weight_file& file : std::span(files, count)) {
    const Bytes data = bytes_at(file.data, file.size_bytes, "data");
    if (!by_path.emplace(required(file.path, "path"), data).second) {
      throw Error("the weight file {} is given twice; give it once", file.path);
    }
  }
  mil::Program program;
  std::vector<std::byte> weights;
  try {
    program = mil::parse(text);
    weights = mil::join_weights(program, by_path);
  } catch (const Error& error) {
    throw DeviceError("{}", error.what());  // An engine would throw this too.
  }
  return compile(on, mil::print(program), weights);
}

std::unique_ptr<propane_findings> find_faults(std::string_view text, const target::Chip& chip) {
  auto found = std::make_unique<propane_findings>();
  const auto keep = [&](std::string_view words) {
    return found->texts.emplace_back(words).c_str();
  };
  for (const target::Finding& finding : target::check(mil::parse(text), chip)) {
    found->findings.push_back({.rule = keep(finding.rule),
                               .is_error = finding.severity == target::Severity::kError,
                               .line = finding.line,
                               .message = keep(finding.message),
                               .rewrite = keep(finding.rewrite),
                               .chips = keep(finding.chips),
                               .grade = keep(name_of(finding.grade))});
  }
  return found;
}

}  // namespace
}  // namespace propane::entry

using namespace propane::entry;

propane_status propane_engine_open(const char* device, const char* chip, const char* numerics,
                                   propane_engine** engine) {
  return make_handle(__func__, engine, [&] {
    auto opened = std::make_unique<propane_engine>();
    opened->engine =
        open_engine(required(device, "device"), chip_named(chip), numerics_named(numerics));
    return opened;
  });
}

uint64_t propane_engine_compile_count(const propane_engine* engine) {
  return engine != nullptr ? engine->compile_count.load() : 0;
}

void propane_engine_free(propane_engine* engine) { delete engine; }

propane_status propane_compile(propane_engine* engine, const char* mil_text, const void* weights,
                               size_t size_bytes, propane_program** program) {
  return make_handle(__func__, program, [&] {
    return compile(engine, required(mil_text, "mil_text"),
                   bytes_at(weights, size_bytes, "weights"));
  });
}

propane_status propane_compile_files(propane_engine* engine, const char* mil_text,
                                     const propane_weight_file* files, size_t count,
                                     propane_program** program) {
  return make_handle(__func__, program, [&] {
    return compile_joined(engine, required(mil_text, "mil_text"), files, count);
  });
}

void propane_program_free(propane_program* program) { delete program; }

size_t propane_input_count(const propane_program* program) {
  return program != nullptr ? program->inputs().size() : 0;
}

size_t propane_output_count(const propane_program* program) {
  return program != nullptr ? program->outputs().size() : 0;
}

const propane_port* propane_input(const propane_program* program, size_t index) {
  return index < propane_input_count(program) ? &program->inputs()[index] : nullptr;
}

const propane_port* propane_output(const propane_program* program, size_t index) {
  return index < propane_output_count(program) ? &program->outputs()[index] : nullptr;
}

propane_status propane_write(propane_program* program, const char* input, const void* data,
                             size_t size_bytes) {
  return guard(__func__, [&] {
    required(program, "program")
        ->write(required(input, "input"), bytes_at(data, size_bytes, "data"));
  });
}

propane_status propane_write_floats(propane_program* program, const char* input,
                                    const float* values, size_t count) {
  return guard(__func__, [&] {
    const std::span array(required(values, "values"), count);
    required(program, "program")->write(required(input, "input"), array);
  });
}

propane_status propane_evaluate(propane_program* program) {
  return guard(__func__, [&] { required(program, "program")->evaluate(); });
}

propane_status propane_read(propane_program* program, const char* output, void* data,
                            size_t size_bytes) {
  return guard(__func__, [&] {
    const std::span array(static_cast<std::byte*>(required(data, "data")), size_bytes);
    required(program, "program")->read(required(output, "output"), array);
  });
}

propane_status propane_read_floats(propane_program* program, const char* output, float* values,
                                   size_t count) {
  return guard(__func__, [&] {
    const std::span array(required(values, "values"), count);
    required(program, "program")->read(required(output, "output"), array);
  });
}

propane_status propane_check(const char* mil_text, const char* chip, propane_findings** findings) {
  return make_handle(__func__, findings,
                     [&] { return find_faults(required(mil_text, "mil_text"), chip_named(chip)); });
}

size_t propane_findings_count(const propane_findings* findings) {
  return findings != nullptr ? findings->findings.size() : 0;
}

const propane_finding* propane_findings_at(const propane_findings* findings, size_t index) {
  return index < propane_findings_count(findings) ? &findings->findings[index] : nullptr;
}

void propane_findings_free(propane_findings* findings) { delete findings; }
