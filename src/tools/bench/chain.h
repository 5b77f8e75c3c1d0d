// The small benchmarks' one workload: a matrix, applied to some tokens once or many times.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/quantize.h"

namespace propane::tools::bench {

struct Chain {
  enum class Op { kConv, kMatmul };

  Op op = Op::kConv;
  int64_t depth = 1;  // Above 1, the matrix is square.
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t width = 64;
  int64_t height = 1;  // This is the height of a convolution's image.
  bool baked = true;   // If false, the weights are an input.
  Quantize quantize = Quantize::kNone;

  [[nodiscard]] int64_t tokens() const { return width * height; }
  [[nodiscard]] double flops() const {
    return 2 * static_cast<double>(depth * inputs * outputs) * static_cast<double>(tokens());
  }
  // Bounds the error of each token's result, relative to the result's length.
  [[nodiscard]] double tolerance() const;
};

enum class Layout { kChannelFirst, kTokenFirst };

// A chain's numbers, and its result by plain loops. A square matrix keeps the length of what it
// multiplies, so values neither vanish nor overflow at any depth.
class ChainData {
 public:
  static constexpr float kLargestActivation = 5;

  explicit ChainData(const Chain& chain);

  [[nodiscard]] const std::vector<float>& weights() const { return weights_; }  // [outputs, inputs]
  [[nodiscard]] std::vector<float> input(int64_t tokens, Layout layout) const;
  // Returns the worst error over the tokens of `output`, or infinity if any value is not finite.
  [[nodiscard]] double error(std::span<const float> output, Layout layout) const;

 private:
  // Tokens repeat with a prime period, so all are checked for the cost of a few.
  static constexpr int64_t kPatterns = 13;

  std::vector<float> weights_;
  std::vector<std::vector<float>> inputs_, results_;  // Each pattern has one of each.
};

}  // namespace propane::tools::bench
