// Looking up a function's variables, and its ops' arguments and constants, by name.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "mil/program.h"

namespace propane::mil {

// Returns the function called `main`, or else the first. Throws Error if there is none.
const Function& main_function(const Program& program);

// Each is null if the op has nothing of that name.
const Argument* find_argument(const Operation& op, std::string_view name);
const Operand* find_operand(const Operation& op, std::string_view name);  // It gives the first.
const Value* find_attribute(const Operation& op, std::string_view name);

// Nothing here throws: what is missing, undefined or of another kind comes back null or empty.
class Scope {
 public:
  // `function` must outlive the scope. Of two definitions of a name, the first counts.
  explicit Scope(const Function& function);

  [[nodiscard]] const Variable* variable(std::string_view name) const;
  // Returns null for an input of the function, and for a value written in place.
  [[nodiscard]] const Operation* producer(std::string_view name) const;
  [[nodiscard]] const Operation* producer_of(const Operand& operand) const;

  [[nodiscard]] const Type* type(const Operand& operand) const;
  // Returns a value written in place, or the value of the `const` that the operand names.
  [[nodiscard]] const Value* constant(const Operand& operand) const;

  // These take the op's argument of that name, or else its attribute, as constexpr_* ops have.
  [[nodiscard]] const Type* type(const Operation& op, std::string_view name) const;
  [[nodiscard]] const Value* constant(const Operation& op, std::string_view name) const;
  // Reads a constant written in the text, not in the weight file. A bool reads as 0 or 1.
  [[nodiscard]] std::optional<std::vector<double>> numbers(const Operation& op,
                                                           std::string_view name) const;
  // Reads sizes, axes and the like. It ignores a list that is far longer than any of them could be.
  [[nodiscard]] std::optional<std::vector<int64_t>> integers(const Operation& op,
                                                             std::string_view name) const;
  // Reads a constant of one element.
  [[nodiscard]] std::optional<double> number(const Operation& op, std::string_view name) const;
  [[nodiscard]] std::optional<int64_t> integer(const Operation& op, std::string_view name) const;
  [[nodiscard]] std::optional<std::string_view> text(const Operation& op,
                                                     std::string_view name) const;

 private:
  struct Definition {
    const Variable* variable;
    const Operation* producer;
  };
  std::unordered_map<std::string_view, Definition> definitions_;
};

}  // namespace propane::mil
