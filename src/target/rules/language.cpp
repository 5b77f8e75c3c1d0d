// What MIL itself forbids, whatever the chip.
#include <unordered_set>

#include "mil/infer.h"
#include "mil/printer.h"
#include "mil/signatures.h"
#include "mil/values.h"
#include "target/rules/context.h"

namespace propane::target::rules {
namespace {

using mil::quote;

constexpr Rule kUndefined{"L1", Grade::kLanguage, "all", "define it before it is used"};
constexpr Rule kRedefined{"L2", Grade::kLanguage, "all", "give each a name of its own"};
constexpr Rule kUnknownOp{"L3", Grade::kLanguage, "all", "use an op that coremltools defines"};
constexpr Rule kArguments{"L4", Grade::kLanguage, "all",
                          "name the arguments as coremltools defines them"};
constexpr Rule kTypes{"L5", Grade::kLanguage, "all", "make the types agree"};
constexpr Rule kBareFlag{"R21", Grade::kReported, "M4 Max", "name a `const` of type bool"};
constexpr Rule kLostOutput{"R21", Grade::kReported, "M4 Max", "return a value that an op computes"};
constexpr Rule kKeyword{"R21", Grade::kReported, "M2 Max", "rename it"};

void check_names(const Context& context) {
  std::unordered_set<std::string_view> defined;
  const auto define = [&](const mil::Variable& variable) {
    const std::string& name = variable.name;
    if (!defined.insert(name).second)
      context.error(kRedefined, variable, "{} is defined twice", quote(name));
    if (name == "const" || name == "tensor" || mil::find_element_type(name) != nullptr)
      context.error(kKeyword, variable, "{} is a keyword", quote(name));
  };
  for (const mil::Variable& input : context.function.inputs) define(input);
  for (const mil::Operation& op : context.function.operations) {
    mil::for_each_operand(op, [&](const mil::Operand& operand) {
      const auto* name = std::get_if<std::string>(&operand);
      if (name == nullptr || defined.contains(*name)) return;
      if (*name == "true" || *name == "false") {
        context.error(kBareFlag, op, "a bare {} is read as a name", quote(*name));
      } else {
        const bool later = context.scope.variable(*name) != nullptr;
        context.error(kUndefined, op, "{} is not defined{}", quote(*name), later ? " yet" : "");
      }
    });
    for (const mil::Variable& result : op.results) define(result);
  }
  const mil::Function& function = context.function;
  const mil::Location outputs = function.outputs_location;
  for (const std::string& name : function.outputs) {
    if (!defined.contains(name))
      context.error(kLostOutput, outputs, "the output {} is not defined", quote(name));
  }
  if (function.outputs.empty()) context.error(kLostOutput, outputs, "there is no output");
}

void check_arguments(const Context& context, const mil::Operation& op,
                     const mil::Signature& signature) {
  signature.required.for_each([&](std::string_view name) {
    const bool as_argument = op.op != "const" && mil::find_operand(op, name) != nullptr;
    const bool as_attribute = mil::defines_constant(op) && mil::find_attribute(op, name) != nullptr;
    if (!as_argument && !as_attribute)
      context.error(kArguments, op, "`{}` needs `{}`", op.op, name);
  });
  for (const mil::Argument& argument : op.arguments) {
    const std::string& name = argument.name;
    if (!signature.required.contains(name) && !signature.optional.contains(name)) {
      context.error(kArguments, op, "`{}` has no argument {}", op.op, quote(name));
    } else if (argument.operands.size() != 1 &&
               !mil::Words("values ref_tensors begins ends end_masks loop_vars").contains(name)) {
      context.error(kArguments, op, "`{}` takes one value", name);
    }
  }
}

// A tuple's type can be as long as the file.
std::string brief(const mil::Type& type) {
  return type.kind == mil::Type::Kind::kTensor ? mil::print(type) : "no tensor";
}

void check_types(const Context& context, const mil::Operation& op) {
  const mil::Inference inference = mil::infer(op, context.scope);
  if (!inference.problem.empty()) context.error(kTypes, op, "`{}`: {}", op.op, inference.problem);
  if (inference.results.empty()) return;
  if (inference.results.size() != op.results.size()) {
    context.error(kTypes, op, "`{}` has {} result, not {}", op.op, inference.results.size(),
                  op.results.size());
    return;
  }
  for (size_t i = 0; i < op.results.size(); ++i) {
    const mil::Variable& result = op.results[i];
    if (mil::is_static(result.type.shape) && result.type != inference.results[i]) {
      context.error(kTypes, op, "{} is declared as {}, but `{}` gives {}", quote(result.name),
                    brief(result.type), op.op, brief(inference.results[i]));
    }
  }
}

}  // namespace

void check_function_names(const mil::Program& program, Findings& findings) {
  std::unordered_set<std::string_view> names;
  for (const mil::Function& function : program.functions) {
    if (names.insert(function.name).second) continue;
    findings.add(Severity::kError, kRedefined, function.location.line,
                 fmt::format("the function {} is defined twice", quote(function.name)));
  }
}

void check_language(const Context& context) {
  check_names(context);
  for (const mil::Operation& op : context.function.operations) {
    if (const mil::Signature* signature = mil::find_signature(op.op)) {
      check_arguments(context, op, *signature);
      check_types(context, op);
    } else {
      context.error(kUnknownOp, op, "MIL has no op {}", quote(op.op));
    }
  }
}

}  // namespace propane::target::rules
