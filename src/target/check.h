// What a chip would refuse, get wrong or run slowly, as far as a program's text shows it.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "mil/program.h"
#include "target/chip.h"

namespace propane::target {

// An error is what the chip would refuse. What it would run wrongly or slowly is a warning.
enum class Severity { kError, kWarning };

// Confirmed: two or more independent projects saw it. Reported: one did. Disputed: working code
// contradicts it, so it is never an error. Language: it follows from MIL's own definition.
enum class Grade { kConfirmed, kReported, kDisputed, kLanguage };

std::string_view name_of(Severity severity);
std::string_view name_of(Grade grade);

struct Finding {
  std::string_view rule;  // "R2": the table in docs/emulator.md lists them.
  Severity severity;
  int line;                // It is 0 in a tree that was built rather than parsed.
  std::string_view chips;  // It was seen on these chips: "M1-M3".
  Grade grade;
  std::string message;
  std::string_view rewrite;
};

// Keeps the report on an enormous program quick.
inline constexpr int kMaxFindingsOfAKind = 1000;

// Returns findings in the order of their lines. Each rule gives at most kMaxFindingsOfAKind errors,
// and as many warnings.
std::vector<Finding> check(const mil::Program& program, const Chip& chip);

// Returns null if there is none.
const Finding* first_error(std::span<const Finding> findings);

// Returns one line: "model.mil:7: error: <message>; <rewrite> [R2, confirmed, M1-M3]".
std::string describe(const Finding& finding, std::string_view source_name = "model.mil");

}  // namespace propane::target
