#include "target/rules/context.h"

#include "base/error.h"

namespace propane::target::rules {

const Shape& Context::shape(const mil::Operation& op, std::string_view name) const {
  static const Shape scalar;
  const mil::Type* type = scope.type(op, name);
  return type != nullptr ? type->shape : scalar;
}

int64_t Context::length(const mil::Operation& op, std::string_view name, int64_t axis) const {
  const Shape& sizes = shape(op, name);
  return axis >= -sizes.rank() && axis < sizes.rank() ? sizes[static_cast<int>(axis)] : 0;
}

const mil::Operation* Context::producer(const mil::Operation& op, std::string_view name) const {
  const mil::Operand* operand = mil::find_operand(op, name);
  return operand != nullptr ? scope.producer_of(*operand) : nullptr;
}

std::vector<const mil::Variable*> Context::run_time_values() const {
  std::vector<const mil::Variable*> values;
  values.reserve(function.inputs.size() + function.operations.size());
  for (const mil::Variable& input : function.inputs) values.push_back(&input);
  for (const mil::Operation& op : function.operations) {
    if (flow.is_constant(op)) continue;
    for (const mil::Variable& result : op.results) values.push_back(&result);
  }
  return values;
}

void Findings::add(Severity severity, const Rule& rule, int line, std::string message) {
  PROPANE_CHECK(severity != Severity::kError || rule.grade != Grade::kDisputed,
                "rule {} is disputed, so it cannot be an error", rule.id);
  if (++counts_[{rule.id, severity}] > kMaxFindingsOfAKind) return;
  by_line_.emplace(line, Finding{rule.id, severity, line, rule.chips, rule.grade,
                                 std::move(message), rule.rewrite});
}

std::vector<Finding> Findings::take_sorted() {
  std::vector<Finding> findings;
  findings.reserve(by_line_.size());
  for (auto& [line, finding] : by_line_) findings.push_back(std::move(finding));
  return findings;
}

}  // namespace propane::target::rules
