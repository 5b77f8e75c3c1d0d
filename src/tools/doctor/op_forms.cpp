#include "tools/doctor/op_forms.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/dtype.h"
#include "base/rng.h"
#include "mil/dataflow.h"
#include "mil/scope.h"
#include "mil/signatures.h"
#include "mil/values.h"
#include "mil/weight_file.h"
#include "tools/doctor/workloads.h"

namespace propane::tools {
namespace {

using mil::Operation;

template <class Visit>
void for_each_value_in(mil::Function& function, const Visit& visit) {
  for (Operation& op : function.operations) mil::for_each_value(op, visit);
}

// Of two uses of a form, the one with more axes shows more, and the smaller is quicker.
std::pair<int64_t, int64_t> rank_of(const mil::Type& type) {
  return {std::ranges::count(type.shape.dims(), 1), type.shape.elements()};
}

class Cutter {
 public:
  explicit Cutter(const mil::Program& program)
      : program_(program), main_(mil::main_function(program)) {
    for (const mil::Variable& input : main_.inputs) variables_[input.name] = {&input};
    for (const Operation& op : main_.operations) {
      for (const mil::Variable& result : op.results) variables_[result.name] = {&result, &op};
    }
  }

  // Only fp16 tensors become ports, so any other value stays with the ops that read it.
  static bool is_inner(const Operation* op) {
    return op != nullptr && (mil::defines_constant(*op) || op->results[0].type.dtype != "fp16");
  }

  [[nodiscard]] std::string name_of(const Operation& op) const {
    std::vector<std::string> words;
    for (const mil::Argument& argument : op.arguments) {
      for (const mil::Operand& operand : argument.operands) {
        const std::string word = describe(argument.name, operand, op.results[0].type.shape);
        if (!word.empty() && std::ranges::count(words, word) == 0) words.push_back(word);
      }
    }
    return fmt::format("{}({})", op.op, fmt::join(words, ", "));
  }

  [[nodiscard]] Form cut(const Operation& op) const {
    mil::Function function{.name = main_.name, .opset = main_.opset};
    std::set<std::string> known;
    copy(op, function, known);
    for (const mil::Variable& result : op.results) function.outputs.push_back(result.name);
    // A program that computes nothing may be refused for that alone.
    if (op.op == "reshape") {
      function.operations.push_back(
          {.results = {{op.results[0].type, "doubled"}},
           .op = "add",
           .arguments = {{"x", {function.outputs[0]}}, {"y", {function.outputs[0]}}},
           .attributes = {{"name", mil::string_value("doubled")}}});
      function.outputs = {"doubled"};
    }
    // A scalar that was chosen for other magnitudes would overflow, vanish or have no effect.
    for_each_value_in(function, [](mil::Value& value) {
      auto* scalar = std::get_if<mil::Literal>(&value.data);
      if (scalar == nullptr || value.type.dtype != "fp16" || value.type.shape.rank() > 0) return;
      if (std::abs(scalar->number) < 0x1p-8 || std::abs(scalar->number) > 2) scalar->number = 0.75;
    });
    return {{program_.version, program_.attributes, {std::move(function)}},
            mil::Words("pow sqrt rsqrt log").contains(op.op)};
  }

 private:
  struct Definition {
    const mil::Variable* variable = nullptr;
    const Operation* op = nullptr;  // An input has none.
  };

  [[nodiscard]] std::string describe(const std::string& argument, const mil::Operand& operand,
                                     const Shape& result) const {
    const auto* value = std::get_if<mil::Value>(&operand);
    const Definition from =
        value != nullptr ? Definition{} : variables_.at(std::get<std::string>(operand));
    if (from.op != nullptr && from.op->op == "const") {
      value = &std::ranges::find(from.op->attributes, "val", &mil::Attribute::name)->value;
    }
    const mil::Type& type = value != nullptr ? value->type : from.variable->type;
    const auto* literal = value != nullptr ? std::get_if<mil::Literal>(&value->data) : nullptr;
    if (literal != nullptr && type.dtype == "string") return argument + "=" + literal->text;
    if (literal != nullptr && type.dtype != "fp16") {
      const std::vector<double> numbers = mil::flatten(*literal);
      const bool is_zero = std::ranges::count(numbers, 0) == std::ssize(numbers);
      if (argument == "begin" && !is_zero) return "begin>0";
      if (mil::Words("begin end size shape reps split_sizes").contains(argument)) return "";
      return fmt::format("{}={}", argument, fmt::join(numbers, " "));
    }
    std::string axes;
    for (int axis = 0; axis < 4 && type.shape.rank() == 4 && result.rank() == 4; ++axis) {
      if (type.shape[axis] != result[axis]) axes += "NCHW"[axis];
    }
    const std::string source = type.shape.rank() == 0 ? "scalar"
                               : is_inner(from.op)    ? from.op->op
                                                      : "";
    return argument + (axes.empty() ? "" : "[" + axes + "]") + (source.empty() ? "" : "=" + source);
  }

  void copy(const Operation& op, mil::Function& function, std::set<std::string>& known) const {
    mil::for_each_operand(op, [&](const mil::Operand& operand) {
      const auto* name = std::get_if<std::string>(&operand);
      if (name == nullptr || !known.insert(*name).second) return;
      const Definition from = variables_.at(*name);
      if (is_inner(from.op)) return copy(*from.op, function, known);
      function.inputs.push_back(*from.variable);
    });
    function.operations.push_back(op);
  }

  const mil::Program& program_;
  const mil::Function& main_;
  std::map<std::string, Definition> variables_;
};

}  // namespace

std::vector<std::byte> draw_constants(mil::Program& program) {
  Rng rng(2);
  mil::WeightWriter writer;
  for_each_value_in(program.functions[0], [&](mil::Value& value) {
    auto* blob = std::get_if<mil::BlobRef>(&value.data);
    if (blob == nullptr) return;
    // Scales are positive, and integers are small enough that no long sum overflows.
    const auto size_bytes = static_cast<size_t>(mil::size_bytes(value.type));
    std::vector<uint16_t> halves((size_bytes + 1) / 2);
    const auto bytes = std::as_writable_bytes(std::span(halves)).first(size_bytes);
    if (value.type.dtype == "fp16") {
      for (uint16_t& half : halves) half = to_f16(static_cast<float>(0.5 + 1.5 * rng.uniform()));
    } else {
      for (std::byte& code : bytes) code = static_cast<std::byte>(rng.below(31) - 15);
    }
    blob->offset = writer.add(value.type.dtype, bytes);
  });
  return std::move(writer).take();
}

void add_forms(const mil::Program& program, Forms& forms) {
  const Cutter cutter(program);
  for (const Operation& op : mil::main_function(program).operations) {
    if (Cutter::is_inner(&op)) continue;
    const auto [place, is_new] = forms.try_emplace(cutter.name_of(op));
    Form& form = place->second;
    if (is_new || rank_of(op.results[0].type) <
                      rank_of(form.program.functions[0].operations.back().results[0].type)) {
      form = cutter.cut(op);
    }
  }
}

Forms emitted_forms(const target::Chip& chip) {
  Forms forms;
  for (const Workload& workload : workloads(/*all=*/true)) {
    for (const compiler::EngineProgram& program : RandomModel(workload).programs(chip)) {
      add_forms(*program.files.tree, forms);
    }
  }
  return forms;
}

}  // namespace propane::tools
