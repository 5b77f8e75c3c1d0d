#include "runtime/decoder_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "base/rng.h"

namespace propane::runtime {
namespace {

// Tokens to put before the trial in an empty cache, so that reading the cache is tried too.
constexpr int64_t kLead = 5;

// Of a result's size. fp16 reaches 0.03 on GPT-2's logits; a wrong op, binding or stride is near 1.
double tolerance_of(Quantize quantize) { return quantize == Quantize::kNone ? 0.1 : 0.25; }

using Results = std::vector<std::vector<float>>;

// What each layer added to the cache, and then any logits.
Results results_of(const CachedPass& pass, const KvCache& cache, int64_t position, int64_t tokens) {
  Results results;
  for (int layer = 0; layer < cache.layers(); ++layer) {
    results.push_back(cache.read(layer, position, tokens));
  }
  if (pass.length() == kDecodeLength) {
    // A shift of them all changes nothing, and GPT-2's is many times their spread.
    std::vector<float>& logits = results.emplace_back(pass.logits().begin(), pass.logits().end());
    const double sum = std::accumulate(logits.begin(), logits.end(), 0.0);
    for (float& x : logits) x -= static_cast<float>(sum / static_cast<double>(logits.size()));
  }
  return results;
}

double relative_error(const std::vector<float>& got, const std::vector<float>& want) {
  double off = 0, size = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    off += std::pow(got[i] - want[i], 2);
    size += std::pow(want[i], 2);
  }
  return off == 0 ? 0 : std::sqrt(off / size);
}

}  // namespace

std::optional<std::string> judge_pass(CachedPass& pass, CachedPasses& host, Sequence& sequence,
                                      int64_t position, Quantize quantize) {
  const graph::Graph& head = sequence.model.blocks().back().graph;
  const auto vocabulary = static_cast<uint64_t>(head.shape(head.result).cols());
  Rng rng(1);
  const auto draw = [&](int64_t count) {
    std::vector<int32_t> tokens(count);
    for (int32_t& token : tokens) token = static_cast<int32_t>(rng.below(vocabulary));
    return tokens;
  };

  const KvCache& cache = sequence.cache;
  if (const int64_t lead = std::min(kLead, cache.capacity() - 1); position == 0 && lead > 0) {
    if (!host.get(host.prefill_length(lead)).run(draw(lead), 0)) return std::nullopt;
    position = lead;
  }
  const int64_t count = std::min(pass.length(), cache.capacity() - position);
  const std::vector<int32_t> tokens = draw(count);
  if (!pass.run(tokens, position)) return std::nullopt;
  const Results got = results_of(pass, cache, position, count);

  CachedPass& reference =
      host.get(pass.length() == kDecodeLength ? kDecodeLength : host.prefill_length(count));
  if (!reference.run(tokens, position)) return std::nullopt;
  const Results want = results_of(reference, cache, position, count);
  for (int i = 0; i < std::ssize(want); ++i) {
    const double error = relative_error(got[i], want[i]);
    if (error <= tolerance_of(quantize)) continue;
    return fmt::format("{} are wrong by {:.0f}% in its fp16",
                       i < cache.layers() ? fmt::format("the keys and values of layer {}", i)
                                          : std::string("the logits"),
                       100 * error);
  }
  return "";
}

}  // namespace propane::runtime
