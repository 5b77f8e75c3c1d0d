#include "mil/scope.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "mil/values.h"

namespace propane::mil {
namespace {

template <class T>
const T* find_named(const std::vector<T>& items, std::string_view name) {
  const auto found = std::ranges::find(items, name, &T::name);
  return found == items.end() ? nullptr : &*found;
}

template <class T>
std::optional<T> only(const std::optional<std::vector<T>>& items) {
  if (!items || items->size() != 1) return std::nullopt;
  return items->front();
}

const Literal* literal_of(const Value* value) {
  return value != nullptr ? std::get_if<Literal>(&value->data) : nullptr;
}

// Many ops may name one huge constant where a short one belongs; reading it for each would hang.
bool is_short(const Literal& literal, int64_t& budget) {
  if (--budget < 0) return false;
  return std::ranges::all_of(literal.items,
                             [&](const Literal& item) { return is_short(item, budget); });
}

// The budget allows for a pair of numbers for each axis, or for the size of each of `op`'s results.
bool is_short(const Value* value, const Operation& op) {
  int64_t budget = 65 + std::ssize(op.results);
  return literal_of(value) != nullptr && is_short(*literal_of(value), budget);
}

}  // namespace

const Function& main_function(const Program& program) {
  if (program.functions.empty()) throw Error("the program has no function; add `func main`");
  const Function* main = find_named(program.functions, "main");
  return main != nullptr ? *main : program.functions.front();
}

const Argument* find_argument(const Operation& op, std::string_view name) {
  return find_named(op.arguments, name);
}

const Operand* find_operand(const Operation& op, std::string_view name) {
  const Argument* argument = find_argument(op, name);
  return argument == nullptr || argument->operands.empty() ? nullptr : &argument->operands.front();
}

const Value* find_attribute(const Operation& op, std::string_view name) {
  const Attribute* attribute = find_named(op.attributes, name);
  return attribute != nullptr ? &attribute->value : nullptr;
}

Scope::Scope(const Function& function) {
  for (const Variable& input : function.inputs)
    definitions_.emplace(input.name, Definition{&input, nullptr});
  for (const Operation& op : function.operations) {
    for (const Variable& result : op.results)
      definitions_.emplace(result.name, Definition{&result, &op});
  }
}

const Variable* Scope::variable(std::string_view name) const {
  const auto found = definitions_.find(name);
  return found == definitions_.end() ? nullptr : found->second.variable;
}

const Operation* Scope::producer(std::string_view name) const {
  const auto found = definitions_.find(name);
  return found == definitions_.end() ? nullptr : found->second.producer;
}

const Operation* Scope::producer_of(const Operand& operand) const {
  const auto* name = std::get_if<std::string>(&operand);
  return name != nullptr ? producer(*name) : nullptr;
}

const Type* Scope::type(const Operand& operand) const {
  if (const auto* value = std::get_if<Value>(&operand)) return &value->type;
  const Variable* found = variable(std::get<std::string>(operand));
  return found != nullptr ? &found->type : nullptr;
}

const Value* Scope::constant(const Operand& operand) const {
  if (const auto* value = std::get_if<Value>(&operand)) return value;
  const Operation* op = producer_of(operand);
  return op != nullptr && op->op == "const" ? find_attribute(*op, "val") : nullptr;
}

const Type* Scope::type(const Operation& op, std::string_view name) const {
  if (const Operand* operand = find_operand(op, name)) return type(*operand);
  const Value* value = find_attribute(op, name);
  return value != nullptr ? &value->type : nullptr;
}

const Value* Scope::constant(const Operation& op, std::string_view name) const {
  const Operand* operand = find_operand(op, name);
  return operand != nullptr ? constant(*operand) : find_attribute(op, name);
}

std::optional<std::vector<double>> Scope::numbers(const Operation& op,
                                                  std::string_view name) const {
  const Value* value = constant(op, name);
  const Literal* literal = literal_of(value);
  if (literal == nullptr || value->type.kind != Type::Kind::kTensor ||
      value->type.dtype == "string")
    return std::nullopt;
  return flatten(*literal);
}

std::optional<std::vector<int64_t>> Scope::integers(const Operation& op,
                                                    std::string_view name) const {
  if (!is_short(constant(op, name), op)) return std::nullopt;
  const auto values = numbers(op, name);
  const auto whole = [](double x) { return x == std::trunc(x) && std::fabs(x) <= 0x1p53; };
  if (!values || !std::ranges::all_of(*values, whole)) return std::nullopt;
  return std::vector<int64_t>(values->begin(), values->end());
}

std::optional<double> Scope::number(const Operation& op, std::string_view name) const {
  return is_short(constant(op, name), op) ? only(numbers(op, name)) : std::nullopt;
}

std::optional<int64_t> Scope::integer(const Operation& op, std::string_view name) const {
  return only(integers(op, name));
}

std::optional<std::string_view> Scope::text(const Operation& op, std::string_view name) const {
  const Literal* literal = literal_of(constant(op, name));
  if (literal == nullptr || literal->kind != Literal::Kind::kString) return std::nullopt;
  return literal->text;
}

}  // namespace propane::mil
