// One MIL op while it is translated: its arguments, checked as they are read.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/emu/builder.h"
#include "engine/emu/emulator.h"
#include "mil/scope.h"

namespace propane::engine::emu {

struct Context {
  Builder& builder;
  const mil::Scope& scope;
  const target::Chip& chip;
  const WeightFiles& weights;
  std::function<Tensor(const mil::Operand&)> resolve;
};

// Every method throws Error if its argument is missing and has no fallback, or is of the wrong
// kind.
class Call {
 public:
  Call(const Context& shared, const mil::Operation& op)
      : context(shared), build(shared.builder), op_(op) {}

  [[nodiscard]] bool has(std::string_view name) const;

  [[nodiscard]] Tensor tensor(std::string_view name) const;
  [[nodiscard]] Tensor tensor(std::string_view name, std::string_view dtype) const;
  [[nodiscard]] Tensor fp16(std::string_view name) const { return tensor(name, "fp16"); }
  // Reads a float of one element, as an fp16 scalar.
  [[nodiscard]] Tensor scalar(std::string_view name, std::optional<double> fallback = {}) const;
  // Reads one or more tensors of one dtype and rank.
  [[nodiscard]] std::vector<Tensor> tensors(std::string_view name) const;

  [[nodiscard]] const mil::Value& value(std::string_view name) const;
  [[nodiscard]] std::optional<double> literal(std::string_view name) const;  // Never throws.
  [[nodiscard]] std::string_view word(std::string_view name,
                                      std::initializer_list<std::string_view> choices,
                                      std::optional<std::string_view> fallback = {}) const;
  [[nodiscard]] bool flag(std::string_view name) const;  // A missing flag is false.
  [[nodiscard]] int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  [[nodiscard]] std::vector<int64_t> integers(std::string_view name) const;
  [[nodiscard]] std::vector<int64_t> integers(std::string_view name, size_t count,
                                              std::optional<int64_t> fallback = {}) const;
  // These count from 0, however they were written.
  [[nodiscard]] int axis(std::string_view name, int rank,
                         std::optional<int64_t> fallback = {}) const;
  // The axes are distinct, and in the order written.
  [[nodiscard]] std::vector<int64_t> axes(std::string_view name, int rank) const;
  // Returns sorted axes, or all of them if the argument is missing.
  [[nodiscard]] std::vector<int64_t> axis_set(std::string_view name, int rank) const;

  [[nodiscard]] const mil::Operation& operation() const { return op_; }

  const Context& context;
  Builder& build;

 private:
  const mil::Operation& op_;
};

using Results = std::vector<Tensor>;

struct OpDefinition {
  std::string_view name;
  Results (*translate)(const Call&);
};

// Each is defined in the file of its name.
std::span<const OpDefinition> elementwise_ops();
std::span<const OpDefinition> layer_ops();
std::span<const OpDefinition> quantization_ops();
std::span<const OpDefinition> shape_ops();

}  // namespace propane::engine::emu
