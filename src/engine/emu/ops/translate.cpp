#include "engine/emu/ops/translate.h"

#include <map>
#include <unordered_map>

#include "base/error.h"
#include "engine/emu/ops/call.h"
#include "engine/emu/ops/constants.h"
#include "mil/printer.h"
#include "mil/values.h"

namespace propane::engine::emu {
namespace {

const std::map<std::string_view, OpDefinition>& definitions() {
  static const auto kDefinitions = [] {
    std::map<std::string_view, OpDefinition> all;
    for (const auto ops : {elementwise_ops(), layer_ops(), quantization_ops(), shape_ops()}) {
      for (const OpDefinition& op : ops) all.emplace(op.name, op);
    }
    return all;
  }();
  return kDefinitions;
}

const OpDefinition& definition_of(const mil::Operation& op) {
  const auto found = definitions().find(op.op);
  if (found == definitions().end()) {
    throw Error("the emulator does not run this op; rewrite it with those in docs/emulator.md");
  }
  return found->second;
}

void require_type(const mil::Variable& declared, const mil::Type& actual) {
  if (declared.type != actual) {
    throw Error("`{}` is declared {} but comes out {}; correct the declaration or the operands",
                declared.name, mil::print(declared.type), mil::print(actual));
  }
}

class Translator {
 public:
  Translator(const mil::Function& function, const target::Chip& chip,
             const Emulator::LoadOptions& options, Plan& plan)
      : function_(function),
        options_(options),
        plan_(plan),
        scope_(function),
        builder_(plan),
        context_{builder_, scope_, chip, options.weights,
                 [this](const mil::Operand& operand) { return resolve(operand); }} {}

  // If it throws Error, the last of the plan's origins is to blame.
  void run() {
    add_inputs();
    for (const mil::Operation& op : function_.operations) add_operation(op);
    plan_.origins.push_back({function_.name, "func", function_.location.line});
    add_outputs();
    place_blocks(plan_);
    check_cost();
  }

 private:
  // Inputs and constants are made on first use, so that they take scratch memory only from then on.
  struct Binding {
    std::function<Tensor()> make;
    std::optional<Tensor> tensor;
  };

  void define(const std::string& name, Binding binding) {
    if (!bindings_.emplace(name, std::move(binding)).second) {
      throw Error("`{}` is defined twice; rename one", name);
    }
  }

  Binding& binding_of(const std::string& name) {
    const auto found = bindings_.find(name);
    if (found == bindings_.end()) throw Error("`{}` is not defined before it is used", name);
    return found->second;
  }

  Tensor resolve(const mil::Operand& operand) {
    if (const auto* value = std::get_if<mil::Value>(&operand)) {
      return constant_tensor(builder_, *value, options_.weights);
    }
    Binding& binding = binding_of(std::get<std::string>(operand));
    if (!binding.tensor) binding.tensor = binding.make();
    return *binding.tensor;
  }

  void add_inputs() {
    std::vector<mil::Variable> inputs = function_.inputs;
    std::ranges::sort(inputs, {}, &mil::Variable::name);
    for (const mil::Variable& input : inputs) {
      plan_.origins.push_back({input.name, "input", input.location.line});
      if (input.type.kind != mil::Type::Kind::kTensor) {
        throw Error("`{}` is a {}; pass a plain tensor", input.name, mil::print(input.type));
      }
      const TensorType type{input.type.dtype, input.type.shape};
      check_port(type);
      const size_t surface = plan_.inputs.size();
      plan_.inputs.push_back({input.name, type});
      define(input.name, {.make = [this, surface, type] { return builder_.load(surface, type); }});
    }
  }

  void add_operation(const mil::Operation& op) {
    plan_.origins.push_back(
        {op.results.empty() ? "" : op.results[0].name, op.op, op.location.line});
    if (op.op == "const") return add_constant(op);
    const Results results = definition_of(op).translate(Call(context_, op));
    if (results.size() != op.results.size()) {
      throw Error("it has {} results, and {} are declared", results.size(), op.results.size());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      require_type(op.results[i], mil::tensor_type(results[i].dtype, results[i].shape));
      define(op.results[i].name, {.tensor = results[i]});
    }
  }

  void add_constant(const mil::Operation& op) {
    const mil::Value* value = mil::find_attribute(op, "val");
    if (value == nullptr || op.results.size() != 1 || !op.arguments.empty()) {
      throw Error("it needs one result, no arguments and the attribute `val`");
    }
    require_type(op.results[0], value->type);
    define(op.results[0].name,
           {.make = [this, value] { return constant_tensor(builder_, *value, options_.weights); }});
  }

  // This comes after every read of an input, because an output may share an input's surface.
  void add_outputs() {
    std::vector<std::string> names = function_.outputs;
    std::ranges::sort(names);
    if (const auto twice = std::ranges::adjacent_find(names); twice != names.end()) {
      throw Error("`{}` is returned twice; list it once", *twice);
    }
    std::vector<Tensor> tensors;
    tensors.reserve(names.size());
    for (const std::string& name : names) tensors.push_back(resolve(name));
    for (size_t i = 0; i < names.size(); ++i) {
      builder_.store(tensors[i], plan_.inputs.size() + i);
      plan_.outputs.push_back({names[i], {tensors[i].dtype, tensors[i].shape}});
    }
  }

  void check_cost() const {
    auto bytes =
        static_cast<double>(plan_.scratch_elements * sizeof(float) + builder_.constant_bytes());
    for (const auto* ports : {&plan_.inputs, &plan_.outputs}) {
      for (const Port& port : *ports) bytes += static_cast<double>(port.type.size_bytes());
    }
    if (bytes > static_cast<double>(memory_limit_bytes())) {
      throw Error("it needs {:.1f} GB, over half of this machine's memory; use smaller tensors",
                  bytes / 1e9);
    }
    // Moving or rounding an element takes about as long as this many of a matmul's operations.
    constexpr double kOperationsPerElement = 16;
    double operations = plan_.matmul_flops;
    for (const Step& step : plan_.steps) {
      int64_t elements = step.writes ? step.writes->elements : 0;
      for (const Region& region : step.reads) elements += region.elements;
      operations += kOperationsPerElement * static_cast<double>(elements) / 2;
    }
    if (operations > options_.max_operations) {
      throw Error("it takes about {:.1e} operations, and the limit is {:.1e}; use smaller tensors",
                  operations, options_.max_operations);
    }
  }

  const mil::Function& function_;
  const Emulator::LoadOptions& options_;
  Plan& plan_;
  mil::Scope scope_;
  Builder builder_;
  Context context_;
  std::unordered_map<std::string, Binding> bindings_;
};

}  // namespace

Plan translate(const mil::Program& program, const target::Chip& chip, Numerics numerics,
               const Emulator::LoadOptions& options) {
  Plan plan{.arithmetic = Arithmetic::of_generation(chip.generation),
            .origins = {{"", "program", 1}}};
  plan.arithmetic.wide_sums = numerics == Numerics::kWide;
  try {
    Translator(mil::main_function(program), chip, options, plan).run();
  } catch (const Error& error) {
    const Origin& origin = plan.origins.back();
    throw DeviceError("{}:{}: {}: {}", options.source_name, origin.line, origin.op, error.what());
  }
  return plan;
}

}  // namespace propane::engine::emu
