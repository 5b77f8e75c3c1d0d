#include "model/weights.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>
#include <vector>

#include "base/parallel.h"
#include "base/rng.h"
#include "model/family.h"

namespace propane::model {
namespace {

// Each run of this many weights has a random stream of its own, so changing it changes every model.
constexpr int64_t kRun = 1 << 14;
constexpr int64_t kPiece = 1 << 18;  // This counts elements.

}  // namespace

ReadRows random_weights(const Config& config, uint64_t seed) {
  return [=](const graph::Parameter& parameter, int64_t first_row, std::span<float> values) {
    if (parameter.role == graph::Role::kGain || parameter.role == graph::Role::kBias) {
      std::ranges::fill(values, parameter.role == graph::Role::kGain ? 1.0F : 0.0F);
      return;
    }
    const bool is_damped = family_of(config).damps_branches && parameter.ends_branch;
    const float deviation =
        config.init_std / (is_damped ? std::sqrt(2 * static_cast<float>(config.layers)) : 1);
    const int64_t first = first_row * parameter.shape.cols();
    const int64_t skipped = first % kRun;
    parallel_for(skipped + std::ssize(values), kRun, [&](int64_t begin, int64_t end) {
      Rng rng(seed, parameter.offset + first - skipped + begin);
      for (; begin < skipped; ++begin) rng.next();
      for (int64_t i = begin; i < end; ++i) values[i - skipped] = deviation * rng.normal();
    });
  };
}

ReadRows rows_of(std::span<const float> weights) {
  return [=](const graph::Parameter& parameter, int64_t first_row, std::span<float> values) {
    const std::span<const float> rows =
        weights.subspan(parameter.offset + first_row * parameter.shape.cols(), values.size());
    std::copy(rows.begin(), rows.end(), values.begin());
  };
}

ReadRows fold_residual_scale(const Config& config, ReadRows read) {
  if (config.residual_scale == 1) return read;
  return [config, read = std::move(read)](const graph::Parameter& parameter, int64_t first_row,
                                          std::span<float> values) {
    read(parameter, first_row, values);
    const float factor = folding_factor(config, parameter);
    for (float& value : values) value *= factor;
  };
}

void read_in_pieces(const graph::Parameter& parameter, const ReadRows& read,
                    const std::function<void(std::span<float>)>& use, int64_t rows_together) {
  const int64_t rows = parameter.shape.rows(), cols = parameter.shape.cols();
  const int64_t step = std::min(rows, round_up(ceil_div(kPiece, cols), rows_together));
  std::vector<float> buffer(step * cols);
  for (int64_t row = 0; row < rows; row += step) {
    const std::span<float> piece = std::span(buffer).first(std::min(step, rows - row) * cols);
    read(parameter, row, piece);
    use(piece);
  }
}

void read_all(std::span<const graph::Parameter> parameters, const ReadRows& read,
              std::span<float> weights) {
  for (const graph::Parameter& parameter : parameters) {
    read(parameter, 0, weights.subspan(parameter.offset, parameter.shape.elements()));
  }
}

bool all_finite(std::span<const float> values) {
  std::atomic<bool> finite = true;
  parallel_for(std::ssize(values), kRun, [&](int64_t begin, int64_t end) {
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (!std::all_of(values.begin() + begin, values.begin() + end, is_finite)) finite = false;
  });
  return finite;
}

}  // namespace propane::model
