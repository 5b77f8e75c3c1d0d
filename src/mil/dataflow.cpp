#include "mil/dataflow.h"

namespace propane::mil {

bool defines_constant(const Operation& op) {
  return op.op == "const" || op.op.starts_with("constexpr_");
}

Dataflow::Dataflow(const Function& function) {
  for (const Operation& op : function.operations) {
    bool constant = !op.op.starts_with("random_");
    for_each_operand(op, [&](const Operand& operand) {
      constant = constant && is_constant(operand);
      if (const auto* name = std::get_if<std::string>(&operand)) ++uses_[*name];
    });
    if (!constant) continue;
    for (const Variable& result : op.results) constants_.insert(result.name);
  }

  std::unordered_set<std::string_view> needed(function.outputs.begin(), function.outputs.end());
  for (size_t i = function.operations.size(); i > 0; --i) {
    const Operation* op = &function.operations[i - 1];
    bool live = op->results.empty();
    for (const Variable& result : op->results) live = live || needed.contains(result.name);
    if (!live) continue;
    live_.insert(op);
    for_each_operand(*op, [&](const Operand& operand) {
      if (const auto* name = std::get_if<std::string>(&operand)) needed.insert(*name);
    });
  }
}

bool Dataflow::is_constant(const Operand& operand) const {
  const auto* name = std::get_if<std::string>(&operand);
  return name == nullptr || constants_.contains(*name);
}

bool Dataflow::is_constant(const Operation& op) const {
  return !op.results.empty() && constants_.contains(op.results.front().name);
}

int Dataflow::uses(std::string_view name) const {
  const auto found = uses_.find(name);
  return found == uses_.end() ? 0 : found->second;
}

}  // namespace propane::mil
