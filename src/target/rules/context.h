// What every kind of rule works with: one function, one chip, and a place for findings.
#pragma once

#include <fmt/format.h>

#include <map>
#include <string>
#include <vector>

#include "mil/dataflow.h"
#include "mil/scope.h"
#include "target/check.h"

namespace propane::target::rules {

// A Finding, less what depends on the program. Several may share an id.
struct Rule {
  std::string_view id;
  Grade grade;
  std::string_view chips;
  std::string_view rewrite;
};

inline constexpr Rule kRank{"R1", Grade::kReported, "M1", "stay at rank 4"};

// A Line converts from a location, or from anything that has one.
struct Line {
  int number;

  Line(mil::Location location) : number(location.line) {}
  template <class Located>
  Line(const Located& located) : Line(located.location) {}
};

class Findings {
 public:
  void add(Severity severity, const Rule& rule, int line, std::string message);
  std::vector<Finding> take_sorted();

 private:
  std::multimap<int, Finding> by_line_;
  std::map<std::pair<std::string_view, Severity>, int> counts_;
};

// The function need not be valid: no rule may rely on another having passed.
class Context {
 public:
  Context(const mil::Function& checked, const Chip& target, Findings& findings)
      : function(checked), chip(target), scope(checked), flow(checked), findings_(findings) {}

  template <class... Args>
  void report(Severity severity, const Rule& rule, Line line, fmt::format_string<Args...> message,
              Args&&... args) const {
    findings_.add(severity, rule, line.number, fmt::format(message, std::forward<Args>(args)...));
  }
  template <class... Args>
  void error(const Rule& rule, Line line, fmt::format_string<Args...> message,
             Args&&... args) const {
    report(Severity::kError, rule, line, message, std::forward<Args>(args)...);
  }
  template <class... Args>
  void warn(const Rule& rule, Line line, fmt::format_string<Args...> message,
            Args&&... args) const {
    report(Severity::kWarning, rule, line, message, std::forward<Args>(args)...);
  }

  // Returns the shape of the op's argument, or a scalar's if there is none.
  [[nodiscard]] const Shape& shape(const mil::Operation& op, std::string_view name) const;
  // Returns the length of one of the argument's axes, or 0 if there is none.
  [[nodiscard]] int64_t length(const mil::Operation& op, std::string_view name, int64_t axis) const;
  // Returns null if the argument is missing, is written in place or names an input.
  [[nodiscard]] const mil::Operation* producer(const mil::Operation& op,
                                               std::string_view name) const;
  // Lists the inputs, and the results of ops that are not constant.
  [[nodiscard]] std::vector<const mil::Variable*> run_time_values() const;

  const mil::Function& function;
  const Chip& chip;
  const mil::Scope scope;
  const mil::Dataflow flow;

 private:
  Findings& findings_;
};

constexpr Severity error_if(bool refused) {
  return refused ? Severity::kError : Severity::kWarning;
}

void check_function_names(const mil::Program& program, Findings& findings);

// Each of these has a file of its own.
void check_language(const Context& context);
void check_sizes(const Context& context);
void check_convolutions(const Context& context);
void check_depth(const Context& context);
void check_ops(const Context& context);
void check_forms(const Context& context);
void check_boundary(const Context& context);
void check_weights(const Context& context);
void check_arithmetic(const Context& context);
void check_speed(const Context& context);

}  // namespace propane::target::rules
