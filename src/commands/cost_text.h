// How `mil cost` and `plan` word a prediction.
#pragma once

#include <string>
#include <string_view>

#include "base/json_writer.h"
#include "target/cost.h"

namespace propane::commands {

JsonValue json_of(const target::Cost& cost);

// Returns "m4", or "m2 (at the rates of m2-pro)".
std::string describe_rates(const target::Chip& chip);
// Returns, for example, "12.6 MB" or "805 MFLOP".
std::string with_prefix(double amount, std::string_view unit);

}  // namespace propane::commands
