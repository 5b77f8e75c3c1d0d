// `bench generate`: how fast a decoder reads a prompt, and makes the tokens after it.
#pragma once

#include <optional>

#include "generate/decoder.h"
#include "tools/bench/report.h"

namespace propane::tools::bench {

class GenerateBench {
 public:
  // Draws the tokens, and works out their losses on the host in fp32, all at once with no cache.
  // The weights must all be frozen. Make it before the decoder, so that the two are never in memory
  // together.
  GenerateBench(runtime::WeightStore& weights, int64_t prompt_tokens, int64_t new_tokens,
                int64_t sequences);

  // With no `runs`, it makes 5, or 1 of whatever is emulated. A device's failure is a row.
  [[nodiscard]] Report run(generate::Decoder& decoder, const Subject& subject,
                           std::optional<int64_t> runs) const;

 private:
  struct Timing {
    double prefill_ms = 0;
    double decode_ms = 0;  // This is the time for one token of each sequence.
    double error = 0;
  };

  [[nodiscard]] Timing run_once(generate::Decoder& decoder) const;

  const graph::Model& model_;
  int64_t prompt_tokens_;
  device::HostCheck check_;
};

}  // namespace propane::tools::bench
