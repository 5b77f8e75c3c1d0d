#include "engine/emu/ops/call.h"

#include <fmt/ranges.h>

#include <numeric>

#include "base/error.h"
#include "engine/emu/ops/constants.h"
#include "mil/values.h"

namespace propane::engine::emu {
namespace {

int64_t from_zero(std::string_view name, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    throw Error("`{}` names axis {} of a tensor of rank {}", name, axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

}  // namespace

bool Call::has(std::string_view name) const {
  // Only the ops that unpack weights take their operands as attributes.
  return mil::find_argument(op_, name) != nullptr ||
         (op_.op.starts_with("constexpr_") && mil::find_attribute(op_, name) != nullptr);
}

Tensor Call::tensor(std::string_view name) const {
  const mil::Argument* argument = mil::find_argument(op_, name);
  if (argument == nullptr) return constant_tensor(build, value(name), context.weights);
  if (argument->operands.size() != 1) throw Error("`{}` takes one tensor", name);
  return context.resolve(argument->operands.front());
}

Tensor Call::tensor(std::string_view name, std::string_view dtype) const {
  Tensor x = tensor(name);
  if (x.dtype != dtype) throw Error("`{}` is {}; cast it to {}", name, x.dtype, dtype);
  return x;
}

Tensor Call::scalar(std::string_view name, std::optional<double> fallback) const {
  if (fallback && !has(name)) return build.scalar(*fallback);
  const Tensor x = tensor(name);
  if (!x.is_constant || x.shape.elements() != 1 || !x.dtype.starts_with("fp")) {
    throw Error("`{}` must be one constant float", name);
  }
  return x.as("fp16").reshaped({});
}

std::vector<Tensor> Call::tensors(std::string_view name) const {
  const mil::Argument* argument = mil::find_argument(op_, name);
  if (argument == nullptr || argument->operands.empty()) throw Error("`{}` is missing", name);
  std::vector<Tensor> all;
  for (const mil::Operand& operand : argument->operands) {
    all.push_back(context.resolve(operand));
    if (all.back().dtype != all[0].dtype || all.back().shape.rank() != all[0].shape.rank()) {
      throw Error("`{}` mixes {} {} with {} {}; they need one type and rank", name, all[0].dtype,
                  all[0].shape.str(), all.back().dtype, all.back().shape.str());
    }
  }
  return all;
}

const mil::Value& Call::value(std::string_view name) const {
  if (!has(name)) throw Error("`{}` is missing", name);
  const mil::Value* found = context.scope.constant(op_, name);
  if (found == nullptr) throw Error("`{}` must be a constant", name);
  return *found;
}

std::optional<double> Call::literal(std::string_view name) const {
  return has(name) ? context.scope.number(op_, name) : std::nullopt;
}

std::string_view Call::word(std::string_view name, std::initializer_list<std::string_view> choices,
                            std::optional<std::string_view> fallback) const {
  const auto text = has(name) ? context.scope.text(op_, name) : fallback;
  if (!text || std::ranges::find(choices, *text) == choices.end()) {
    throw Error("`{}` must be one of \"{}\"", name,
                fmt::join(choices.begin(), choices.end(), "\", \""));
  }
  return *text;
}

bool Call::flag(std::string_view name) const {
  if (has(name) && value(name).type.dtype != "bool") throw Error("`{}` must be a bool", name);
  return integer(name, 0) != 0;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return integers(name, 1, fallback).front();
}

std::vector<int64_t> Call::integers(std::string_view name) const {
  const mil::Value& constant = value(name);
  const mil::ElementType* element = mil::find_element_type(constant.type.dtype);
  using Kind = mil::ElementType::Kind;
  if (element == nullptr || element->kind == Kind::kFloat || element->kind == Kind::kString ||
      element->bits > 32 || constant.type.shape.rank() > 1) {
    throw Error("`{}` must be a scalar or vector of int32", name);
  }
  const std::vector<double> numbers = read_numbers(constant, context.weights);
  // A product of two then fits in 64 bits.
  if (std::ranges::any_of(numbers, [](double n) { return n > INT32_MAX; })) {
    throw Error("`{}` is out of int32's range", name);
  }
  return {numbers.begin(), numbers.end()};
}

std::vector<int64_t> Call::integers(std::string_view name, size_t count,
                                    std::optional<int64_t> fallback) const {
  std::vector<int64_t> numbers =
      fallback && !has(name) ? std::vector<int64_t>(count, *fallback) : integers(name);
  if (numbers.size() != count) {
    throw Error("`{}` has {} elements; it needs {}", name, numbers.size(), count);
  }
  return numbers;
}

int Call::axis(std::string_view name, int rank, std::optional<int64_t> fallback) const {
  return static_cast<int>(from_zero(name, integer(name, fallback), rank));
}

std::vector<int64_t> Call::axes(std::string_view name, int rank) const {
  std::vector<int64_t> all;
  for (const int64_t written : integers(name)) {
    const int64_t one = from_zero(name, written, rank);
    if (std::ranges::count(all, one) > 0) throw Error("`{}` names axis {} twice", name, one);
    all.push_back(one);
  }
  return all;
}

std::vector<int64_t> Call::axis_set(std::string_view name, int rank) const {
  std::vector<int64_t> all(rank);
  std::iota(all.begin(), all.end(), 0);
  if (has(name)) all = axes(name, rank);
  std::ranges::sort(all);
  return all;
}

}  // namespace propane::engine::emu
