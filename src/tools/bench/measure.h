// Timing one chain, checking its output, and predicting its time.
#pragma once

#include <optional>

#include "base/json.h"
#include "tools/bench/chain.h"
#include "tools/bench/report.h"

namespace propane::tools::bench {

struct Measurement {
  std::string failure;  // If it is not empty, the other fields mean nothing.
  double median_ms = 0;
  double best_ms = 0;
  int64_t runs = 0;
  int64_t tokens_run = 0;
  std::optional<double> compile_ms;
  double error = 0;
  double weight_bytes = 0;
  double predicted_ms = 0;

  [[nodiscard]] JsonValue json() const;
  static Measurement parse(const Json& json);
};

// With no `runs`, it runs for half a second. An emulator runs at most 64 of the tokens, once, which
// is enough to check the program. The prediction is always for all the tokens.
Measurement measure(const Chain& chain, const Subject& subject, std::optional<int64_t> runs);

}  // namespace propane::tools::bench
