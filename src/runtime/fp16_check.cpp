#include "runtime/fp16_check.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/rng.h"
#include "runtime/workspace.h"

namespace propane::runtime {
namespace {

// The root mean square of the tokens' errors, in nats. The mean loss errs by far less.
constexpr double kLossTolerance = 0.15;
constexpr double kInt8LossTolerance = 0.5;
constexpr double kGradientTolerance = 0.05;
// A gradient that nearly cancels is mostly rounding, so it is measured against this share of the
// median matrix's.
constexpr double kLeastGradient = 1e-3;

// A count sketch (Charikar et al., 2002). It keeps lengths and distances to about 1%.
std::vector<float> sketch(std::span<const float> values, double factor) {
  constexpr uint64_t kBuckets = 4093, kOdd = 0x9E3779B97F4A7C15;
  std::vector<float> sums(std::min<uint64_t>(kBuckets, values.size()));
  for (uint64_t i = 0; i < values.size(); ++i) {
    const uint64_t mixed = i * kOdd;
    sums[i % kBuckets] += ((mixed ^ (mixed >> 32)) * kOdd) >> 63 == 0 ? values[i] : -values[i];
  }
  for (float& sum : sums) sum = static_cast<float>(sum * factor);
  return sums;
}

// An empty `b` stands for zeros.
double distance(std::span<const float> a, std::span<const float> b = {}) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - (b.empty() ? 0 : b[i]), 2);
  return std::sqrt(sum);
}

}  // namespace

Fp16Check::Fp16Check(const graph::Model& model, TensorSet& weights,
                     const compiler::Options& options, const ReadFrozen& read_frozen,
                     const std::vector<int32_t>& tokens)
    : rows_{tokens, tokens},
      seq_(options.seq),
      loss_tolerance_(options.baking.quantize == Quantize::kNone ? kLossTolerance
                                                                 : kInt8LossTolerance) {
  // Real text can be too uniform to show an error, so the second row is random. Tokens that were
  // never trained lie at the end of a vocabulary, and are left out.
  const graph::Graph& head = model.blocks().back().graph;
  Rng rng(1);
  for (int32_t& token : rows_[1]) {
    token = static_cast<int32_t>(rng.below(ceil_div(head.shape(head.result).cols(), 2)));
  }
  // Without scaling, gradients are expected to vanish. So may those of LoRA's A, while B is near 0,
  // and of a trained token that is not in these rows.
  if (options.goal == compiler::Goal::kGradients && options.scaling) {
    for (const graph::Parameter& p : model.parameters()) {
      if (p.shape.rank() == 2 && p.name.ends_with(".weight") && !p.name.ends_with("lora_A.weight"))
        matrices_.push_back(p);
    }
  }
  Session host(model, weights,
               {.goal = matrices_.empty() ? compiler::Goal::kLoss : compiler::Goal::kGradients,
                .seq = std::ssize(tokens),
                .recompute = options.recompute,
                .frozen_dtype = options.frozen_dtype},
               nullptr, read_frozen);
  want_ = run(host, std::ssize(tokens));
}

// The targets are the tokens in reverse. The true ones would leave no gradient to compare once the
// model has learned them.
Fp16Check::Results Fp16Check::run(Session& session, int64_t seq) const {
  const bool trains = !matrices_.empty();
  Results results;
  // A gradient that overflows at all of these scales is the trainer's to report.
  for (int shift = 0; shift <= 24; shift += 2) {
    if (trains) session.begin_step(std::ldexp(session.initial_loss_scale(), -shift));
    results.losses.clear();
    for (const std::vector<int32_t>& row : rows_) {
      std::vector<int32_t> tokens(seq), targets(seq, graph::kNoTarget);
      for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = row[i % row.size()];
      std::ranges::reverse_copy(row, targets.begin());
      trains ? session.accumulate({tokens, targets}) : session.evaluate({tokens, targets});
      std::ranges::copy(session.token_losses().first(row.size()),
                        std::back_inserter(results.losses));
    }
    if (trains && session.finish_step().overflowed()) continue;
    for (const graph::Parameter& matrix : matrices_) {
      results.gradients.push_back(
          sketch(session.workspace().gradients().subspan(matrix.offset, matrix.shape.elements()),
                 session.gradient_factor()));
    }
    break;
  }
  return results;
}

std::string Fp16Check::judge(Session& session) const {
  if (!std::isfinite(distance(want_.losses))) return "";  // Then fp16 is not to blame.
  Results got;
  try {
    got = run(session, seq_);
  } catch (const Error&) {
    return "its activations are too large";
  }
  const double apart =
      distance(got.losses, want_.losses) / std::sqrt(static_cast<double>(got.losses.size()));
  if (apart > loss_tolerance_) {
    return fmt::format("its tokens' losses are {:.2g} from those in fp32", apart);
  }

  std::vector<double> sizes;
  for (const std::vector<float>& gradient : want_.gradients) {
    if (const double size = distance(gradient); size > 0) sizes.push_back(size);
  }
  if (sizes.empty()) return "";
  std::ranges::sort(sizes);
  const double least = kLeastGradient * sizes[sizes.size() / 2];
  std::pair<double, size_t> worst;
  for (size_t i = 0; i < got.gradients.size(); ++i) {
    const std::vector<float>& want = want_.gradients[i];
    worst =
        std::max(worst, {distance(got.gradients[i], want) / std::max(distance(want), least), i});
  }
  if (worst.first <= kGradientTolerance) return "";
  return fmt::format("the gradient of {} is {:.0f}% from that in fp32",
                     matrices_[worst.second].name, 100 * worst.first);
}

}  // namespace propane::runtime
