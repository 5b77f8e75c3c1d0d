#include "target/check.h"

#include <algorithm>

#include "base/error.h"

namespace propane::target {

std::string_view name_of(Severity severity) {
  return severity == Severity::kError ? "error" : "warning";
}

std::string_view name_of(Grade grade) {
  constexpr std::string_view kNames[] = {"confirmed", "reported", "disputed", "language"};
  return kNames[static_cast<int>(grade)];
}

std::vector<Finding> check(const mil::Program& program, const Chip& chip) {
  std::vector<Finding> findings;
  for (const mil::Function& function : program.functions) {
    for (const mil::Operation& op : function.operations) {
      for (const mil::Variable& result : op.results) {
        const Shape& shape = result.type.shape;
        if (shape.rank() > kMaxRank) {
          findings.push_back({"R1", Severity::kError, op.location.line, "M1", Grade::kReported,
                              fmt::format("`{}` has rank {}", result.name, shape.rank()),
                              "stay at rank 4"});
        } else if (op.op != "const" && shape.cols() > chip.max_extent) {
          findings.push_back({"R2", Severity::kError, op.location.line, "M1-M3", Grade::kConfirmed,
                              fmt::format("`{}` is {} wide", result.name, shape.cols()),
                              "split it into tiles"});
        }
      }
    }
  }
  return findings;
}

const Finding* first_error(std::span<const Finding> findings) {
  const auto found = std::ranges::find(findings, Severity::kError, &Finding::severity);
  return found == findings.end() ? nullptr : &*found;
}

std::string describe(const Finding& finding, std::string_view source_name) {
  return fmt::format("{}:{}: {}: {}; {} [{}, {}, {}]", source_name, finding.line,
                     name_of(finding.severity), finding.message, finding.rewrite, finding.rule,
                     name_of(finding.grade), finding.chips);
}

}  // namespace propane::target
