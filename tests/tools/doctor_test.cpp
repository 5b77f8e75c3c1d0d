// What the doctor checks and what it gives away. `make test-driver` runs it on the stand-in.
#include "tools/doctor/doctor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <set>

#include "device/planner.h"
#include "mil/parser.h"
#include "mil/values.h"
#include "model/decoder.h"
#include "target/check.h"
#include "tools/doctor/forms.h"

namespace propane::tools {
namespace {

// Each op of a program, with all that tells one form of it from another, but not its sizes.
std::set<std::string> forms_in(const std::string& text) {
  const mil::Function main = mil::parse(text).functions.front();
  std::map<std::string, Shape> shapes;
  std::map<std::string, std::vector<double>> literals;
  for (const mil::Variable& input : main.inputs) shapes[input.name] = input.type.shape;
  std::set<std::string> forms;
  for (const mil::Operation& op : main.operations) {
    const mil::Variable& result = op.results.front();
    shapes[result.name] = result.type.shape;
    std::string form = op.op;
    std::map<std::string, std::string> operands;
    for (const mil::Argument& argument : op.arguments) {
      const std::string& name = operands[argument.name] = get<std::string>(argument.operands[0]);
      const bool is_size = std::set<std::string>{"shape", "begin", "size"}.contains(argument.name);
      if (!literals.contains(name) || is_size) continue;
      form +=
          argument.name == "y" ? " scalar" : fmt::format(" {}={}", argument.name, literals[name]);
    }
    if (op.op == "const") {
      const auto* literal = get_if<mil::Literal>(&op.attributes.back().value.data);
      if (literal != nullptr) literals[result.name] = mil::flatten(*literal);
      form += (literal != nullptr ? " " : " BLOBFILE ") + result.type.dtype;
    } else if (op.op == "matmul") {
      form += result.type.shape[1] > 1 ? " with heads" : "";
    } else if (op.op == "slice_by_size") {
      for (int axis = 0; axis < 4; ++axis) {
        if (shapes[operands["x"]][axis] != result.type.shape[axis]) {
          forms.insert(fmt::format("{} on axis {}", form, axis));
        }
      }
    } else if (operands.contains("y") && shapes[operands["y"]].rank() == 4) {
      for (int axis = 0; axis < 4; ++axis) {
        if (shapes[operands["y"]][axis] != result.type.shape[axis]) {
          form += fmt::format(" spread on {}", axis);
        }
      }
    }
    forms.insert(form);
  }
  return forms;
}

TEST(Doctor, CoversEveryFormThatTheCompilerEmits) {
  std::set<std::string> covered;
  for (const Form& form : op_forms()) covered.merge(forms_in(form.files.text));

  model::Config config{.vocab_size = 300,
                       .dim = 64,
                       .hidden = target::kFastContraction + 64,
                       .layers = 1,
                       .heads = 4,
                       .kv_heads = 2,
                       .head_dim = 32};
  std::set<std::string> emitted;
  for (const auto architecture : {model::Architecture::kLlama, model::Architecture::kQwen3}) {
    config.architecture = architecture;
    for (const compiler::Plan plan : compiler::kEnginePlans) {
      const device::Planned planned = device::plan(
          model::build_decoder(config), {.rows = 2, .seq = 64}, {&target::find_chip("m4"), plan});
      for (const auto& program : planned.schedule.programs) {
        emitted.merge(forms_in(program.files.text));
      }
    }
  }
  EXPECT_TRUE(emitted.contains("matmul transpose_x=[0] transpose_y=[1] with heads"));
  for (const std::string& form : emitted) EXPECT_TRUE(covered.contains(form)) << form;
}

TEST(Doctor, NoChipShouldRefuseAForm) {
  for (const Form& form : op_forms()) {
    const mil::Program program = mil::parse(form.files.text);
    for (const target::Chip& chip : target::chips()) {
      const std::vector<target::Finding> findings = target::check(program, chip);
      EXPECT_EQ(target::first_error(findings), nullptr) << form.name << " on " << chip.name;
    }
  }
}

}  // namespace
}  // namespace propane::tools
