#include "quant/rounding.h"

#include <array>
#include <numeric>

#include "base/dtype.h"
#include "base/rng.h"
#include "kernels/gemm.h"

namespace propane::quant {
namespace {

using kernels::Matrix;
using Floats = std::vector<float>;

// More directions than these only fit the sample.
constexpr int64_t kRank = 8;

float dot(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
}

void normalize(std::span<float> v) {
  const float length = std::sqrt(dot(v, v));
  for (float& value : v) value = length > 0 ? value / length : 0;
}

// The principal directions of the rows of x, by subspace iteration: a row each, as long as its
// singular value.
Floats principal_directions(Floats& x, int64_t tokens) {
  const int64_t depth = std::ssize(x) / tokens;
  Floats v(kRank * depth), y(kRank * tokens);
  const auto row = [](Floats& m, int64_t k) {
    return std::span(m).subspan(k * m.size() / kRank, m.size() / kRank);
  };
  const Matrix xs = Matrix::of(x, tokens), vs = Matrix::of(v, kRank), ys = Matrix::of(y, kRank);
  Rng rng(0);
  for (float& value : y) value = rng.normal();
  for (int round = 0; round < 6; ++round) {
    kernels::gemm(ys, xs, vs);
    for (int64_t k = 0; k < kRank; ++k) {
      for (int64_t before = 0; before < k; ++before) {
        const float along = dot(row(v, k), row(v, before));
        for (int64_t c = 0; c < depth; ++c) v[k * depth + c] -= along * v[before * depth + c];
      }
      normalize(row(v, k));
    }
    kernels::gemm(vs, xs, ys, {.transpose_b = true});
  }
  for (int64_t k = 0; k < kRank; ++k) {
    const float size = std::sqrt(dot(row(y, k), row(y, k)));
    for (float& value : row(v, k)) value *= size;
  }
  return v;
}

}  // namespace

Floats input_scales(std::span<const float> ranges) {
  // Halfway up fp16, as tokens come both larger and much smaller than the sample's largest.
  constexpr float kPeak = 16;
  Floats scales;
  for (const float range : ranges)
    scales.push_back(from_f16(to_f16(std::clamp(kPeak / range, 0x1p-14F, 0x1p14F))));
  return scales;
}

// GPTQ's rounding (Frantar et al., 2022), with the inputs' covariance taken as a diagonal d plus
// u'u for a few directions u. Errors e then cost sum(d e^2) + |r|^2, where r = sum(e u), and the
// best correction to weight c is -gain[c] . r for the r so far. The gains come from Riccati's
// recursion. For each input channel, the result has its u and then its gain.
Floats fit_feedback(Floats inputs, int64_t tokens, std::span<const float> scales) {
  const int64_t depth = std::ssize(inputs) / tokens;
  Floats diagonal(depth);
  for (int64_t t = 0; t < tokens; ++t) {
    const std::span<float> token = std::span(inputs).subspan(t * depth, depth);
    for (size_t c = 0; c < scales.size(); ++c) token[c] *= scales[c];
    normalize(token);  // Otherwise a token with outliers would be all that counts.
    for (int64_t c = 0; c < depth; ++c) diagonal[c] += token[c] * token[c];
  }
  const Floats u = principal_directions(inputs, tokens);
  for (int64_t i = 0; i < std::ssize(u); ++i)
    diagonal[i % depth] = std::max(diagonal[i % depth] - u[i] * u[i], 0.0F);
  // This allows for the inputs that the sample lacks.
  const double damping =
      std::accumulate(diagonal.begin(), diagonal.end(), 1e-3 * static_cast<double>(tokens)) /
      static_cast<double>(depth);

  Floats feedback(2 * kRank * depth);
  std::array<std::array<double, kRank>, kRank> cost{};  // It is r's, given the later weights.
  for (int64_t k = 0; k < kRank; ++k) cost[k][k] = 1;
  for (int64_t c = depth - 1; c >= 0; --c) {
    float* own = &feedback[2 * kRank * c];
    for (int64_t k = 0; k < kRank; ++k) own[k] = u[k * depth + c];
    std::array<double, kRank> p{};
    for (int64_t k = 0; k < kRank; ++k)
      p[k] = std::inner_product(own, own + kRank, cost[k].begin(), 0.0);
    const double total = std::inner_product(own, own + kRank, p.begin(), diagonal[c] + damping);
    for (int64_t k = 0; k < kRank; ++k) {
      own[kRank + k] = static_cast<float>(p[k] / total);
      for (int64_t j = 0; j < kRank; ++j) cost[k][j] -= p[k] * p[j] / total;
    }
  }
  const bool finite = std::ranges::all_of(feedback, [](float x) { return std::isfinite(x); });
  return finite ? feedback : Floats();
}

float round_row(std::span<float> row, std::span<const float> scales,
                std::span<const float> feedback) {
  for (size_t c = 0; c < scales.size(); ++c) row[c] /= scales[c];
  float largest = 0;
  for (const float w : row) largest = std::max(largest, std::abs(w));
  const float reciprocal = largest > 0 ? 127 / largest : 0;
  if (feedback.empty()) {
    for (float& w : row) w = nearest_int8(w * reciprocal);
    return largest / 127;
  }
  std::array<float, kRank> r{};
  for (size_t c = 0; c < row.size(); ++c) {
    const float* own = &feedback[2 * kRank * c];
    const float exact = row[c] * reciprocal;
    row[c] = nearest_int8(exact - std::transform_reduce(r.begin(), r.end(), own + kRank, 0.0F));
    const float error = row[c] - exact;
    for (int64_t k = 0; k < kRank; ++k) r[k] += error * own[k];
  }
  return largest / 127;
}

}  // namespace propane::quant
