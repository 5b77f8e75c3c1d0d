// `bench generate`: how fast a decoder reads a prompt, and makes the tokens after it.
#pragma once

#include <optional>
#include <vector>

#include "runtime/decoder.h"
#include "tools/bench/report.h"

namespace propane::tools::bench {

class GenerateBench {
 public:
  // Draws the tokens, and works out their losses on the host in fp32, in one pass with no cache.
  // `model` must be wholly frozen. Make it before the decoder, so that the two are never in memory
  // together.
  GenerateBench(const graph::Model& model, int64_t vocabulary, DType frozen_dtype,
                const runtime::ReadFrozen& read_frozen, int64_t prompt_tokens, int64_t new_tokens);

  // `options` are those that the decoder was opened with. With no `runs`, 5, or 1 of whatever is
  // emulated. A device's failure is a row.
  [[nodiscard]] Report run(runtime::Decoder& decoder, const compiler::Options& options,
                           const Subject& subject, std::optional<int64_t> runs) const;

 private:
  struct Pass {
    double prefill_ms = 0;
    double decode_ms = 0;  // A token.
    double error = 0;
  };

  [[nodiscard]] Pass run_once(runtime::Decoder& decoder) const;

  const graph::Model& model_;
  int64_t prompt_tokens_;
  std::vector<int32_t> tokens_;  // The last is only a target.
  std::vector<float> losses_;    // Of each token after the first.
};

}  // namespace propane::tools::bench
