// Which of a function's values are constant, which are read, and which ops matter.
#pragma once

#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "mil/program.h"

namespace propane::mil {

// Tells whether `op` is `const`, or one of the constexpr_* ops that expand compressed weights.
bool defines_constant(const Operation& op);

// `Op` is Operation or const Operation.
template <class Op, class Visit>
void for_each_operand(Op& op, const Visit& visit) {
  for (auto& argument : op.arguments) {
    for (auto& operand : argument.operands) visit(operand);
  }
}

// Visits each value written in the op itself, as an operand or an attribute.
template <class Op, class Visit>
void for_each_value(Op& op, const Visit& visit) {
  for_each_operand(op, [&](auto& operand) {
    if (auto* value = std::get_if<Value>(&operand)) visit(*value);
  });
  for (auto& attribute : op.attributes) visit(attribute.value);
}

class Dataflow {
 public:
  // `function` must outlive this. It need not be valid.
  explicit Dataflow(const Function& function);

  // Tells whether the operand is a constant, or is computed from constants alone.
  [[nodiscard]] bool is_constant(const Operand& operand) const;
  [[nodiscard]] bool is_constant(const Operation& op) const;
  // An op is live if an output or a state depends on it.
  [[nodiscard]] bool is_live(const Operation& op) const { return live_.contains(&op); }
  // Counts how often ops read the variable.
  [[nodiscard]] int uses(std::string_view name) const;

 private:
  std::unordered_set<std::string_view> constants_;
  std::unordered_set<const Operation*> live_;
  std::unordered_map<std::string_view, int> uses_;
};

}  // namespace propane::mil
