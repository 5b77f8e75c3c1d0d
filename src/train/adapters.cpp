#include "train/adapters.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/rng.h"
#include "kernels/convert.h"
#include "kernels/gemm.h"

namespace propane::train {
namespace {

using graph::Role;
using kernels::Matrix;

struct Factors {
  Matrix a, b;
  Matrix token_deltas;  // A table has these in place of the other two.
};

// The key is the module that the factors adapt.
std::map<std::string, Factors> find_factors(const runtime::TensorSet& adapters) {
  std::map<std::string, Factors> factors;
  for (const graph::Parameter& parameter : adapters.parameters()) {
    const Matrix values = Matrix::of(adapters[parameter], parameter.shape.rows());
    Factors& own = factors[parameter.module];
    if (parameter.role == Role::kAdapterA) own.a = values;
    if (parameter.role == Role::kAdapterB) own.b = values;
    if (parameter.role == Role::kTokenDeltas) own.token_deltas = values;
  }
  return factors;
}

}  // namespace

void initialize_adapters(uint64_t seed, runtime::TensorSet& adapters) {
  std::ranges::fill(adapters.all(), 0.0F);
  for (const graph::Parameter& parameter : adapters.parameters()) {
    if (parameter.role != Role::kAdapterA) continue;
    Rng rng(~seed, parameter.offset);  // A random base model has the streams of `seed` itself.
    const double bound = 1 / std::sqrt(static_cast<double>(parameter.shape.cols()));
    for (float& value : adapters[parameter]) {
      value = static_cast<float>(bound * (2 * rng.uniform() - 1));
    }
  }
}

runtime::ReadFrozen merge(runtime::ReadFrozen base, const model::Lora& lora,
                          const runtime::TensorSet& adapters) {
  return [base = std::move(base), lora, factors = find_factors(adapters)](
             const graph::Parameter& parameter, int64_t first_row, std::span<float> values) {
    base(parameter, first_row, values);
    const auto found = factors.find(parameter.module);
    if (found == factors.end() || parameter.role == Role::kBias) return;
    const Factors& pair = found->second;
    const int64_t rows = std::ssize(values) / parameter.shape.cols();
    if (pair.token_deltas.data != nullptr) {
      for (int64_t i = 0; i < std::ssize(lora.tokens); ++i) {
        const int64_t row = lora.tokens[i] - first_row;
        if (row < 0 || row >= rows) continue;
        kernels::convert(pair.token_deltas.row_range(i, 1),
                         Matrix::of(values, rows).row_range(row, 1), 1, kernels::Write::kAdd);
      }
      return;
    }
    const auto* first = static_cast<const float*>(pair.b.at(first_row));
    std::vector<float> scaled(first, first + rows * pair.b.cols);
    for (float& value : scaled) value *= lora.scale();
    kernels::gemm(Matrix::of(scaled, rows), pair.a, Matrix::of(values, rows), {.accumulate = true});
  };
}

}  // namespace propane::train
