#include "tools/bench/chain.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/parallel.h"
#include "base/rng.h"

namespace propane::tools::bench {
namespace {

// The matrix is G H S / G, where H is Hartley's orthogonal matrix, S is random signs, and the gains
// G give each channel an int8 scale of its own.
std::vector<float> make_weights(int64_t rows, int64_t cols) {
  const int64_t size = std::max(rows, cols);
  Rng rng(1);
  std::vector<float> wave(size), gains(size), column_factors(size);
  for (int64_t i = 0; i < size; ++i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(size);
    wave[i] = static_cast<float>((std::cos(angle) + std::sin(angle)) / std::sqrt(cols));
    gains[i] = static_cast<float>(0.8 + 0.4 * rng.uniform());
    column_factors[i] = (rng.below(2) == 0 ? 1.0F : -1.0F) / gains[i];
  }
  std::vector<float> weights(rows * cols);
  parallel_for(rows, 1, [&](int64_t row, int64_t /*end*/) {
    for (int64_t col = 0, phase = 0; col < cols; ++col) {
      weights[row * cols + col] = gains[row] * wave[phase] * column_factors[col];
      phase += phase + row < size ? row : row - size;
    }
  });
  return weights;
}

std::vector<float> multiply(const std::vector<float>& weights, const std::vector<float>& x) {
  std::vector<float> y(weights.size() / x.size());
  for (size_t row = 0; row < y.size(); ++row) {
    double sum = 0;
    for (size_t i = 0; i < x.size(); ++i) sum += double{weights[row * x.size() + i]} * x[i];
    y[row] = static_cast<float>(sum);
  }
  return y;
}

int64_t index_of(int64_t token, int64_t channel, int64_t tokens, int64_t channels, Layout layout) {
  return layout == Layout::kChannelFirst ? channel * tokens + token : token * channels + channel;
}

}  // namespace

// Rounding errors add like a random walk. A weight's error is the same in every layer, but it meets
// a different vector in each. A layer in 16 bits, or with int8 weights, is off by up to 0.6%; with
// int8 activations too, by 1.6%.
double Chain::tolerance() const {
  return (quantize == Quantize::kW8A8 ? 0.025 : 0.01) * std::sqrt(depth);
}

ChainData::ChainData(const Chain& chain)
    : weights_(make_weights(chain.outputs, chain.inputs)),
      inputs_(std::min(kPatterns, chain.tokens()), std::vector<float>(chain.inputs)) {
  Rng rng(2);
  for (std::vector<float>& pattern : inputs_) {
    for (float& value : pattern) value = std::clamp(rng.normal(), -4.0F, 4.0F);
  }
  results_ = inputs_;
  for (std::vector<float>& values : results_) {
    for (int64_t layer = 0; layer < chain.depth; ++layer) values = multiply(weights_, values);
  }
}

std::vector<float> ChainData::input(int64_t tokens, Layout layout) const {
  const int64_t channels = std::ssize(inputs_[0]);
  std::vector<float> values(tokens * channels);
  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t c = 0; c < channels; ++c) {
      values[index_of(token, c, tokens, channels, layout)] = inputs_[token % kPatterns][c];
    }
  }
  return values;
}

double ChainData::error(std::span<const float> output, Layout layout) const {
  const int64_t channels = std::ssize(results_[0]), tokens = std::ssize(output) / channels;
  double worst = 0;
  for (int64_t token = 0; token < tokens; ++token) {
    double off = 0, length = 0;
    for (int64_t c = 0; c < channels; ++c) {
      const double want = results_[token % kPatterns][c];
      const double gap = output[index_of(token, c, tokens, channels, layout)] - want;
      off += gap * gap;
      length += want * want;
    }
    if (!std::isfinite(off)) return HUGE_VAL;
    worst = std::max(worst, std::sqrt(off / length));
  }
  return worst;
}

}  // namespace propane::tools::bench
