#include "train/adapters.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/rng.h"
#include "kernels/convert.h"
#include "kernels/gemm.h"

namespace propane::train {
namespace {

using kernels::Matrix;

constexpr std::string_view kFirstFactor = "lora_A.weight";

struct Factors {
  Matrix a, b;
  Matrix token_deltas;  // A table has these in place of the other two.
};

// By the name of the weight that they adapt.
std::map<std::string, Factors> find_factors(const runtime::TensorSet& adapters) {
  std::map<std::string, Factors> factors;
  for (const graph::Parameter& parameter : adapters.parameters()) {
    const std::string& name = parameter.name;
    const Matrix values = Matrix::of(adapters[parameter], parameter.shape.rows());
    if (name.ends_with(model::kTokenDeltas)) {
      factors[name.substr(0, name.rfind('.')) + ".weight"].token_deltas = values;
    } else {
      Factors& pair = factors[name.substr(0, name.rfind("lora_")) + "weight"];
      (name.ends_with(kFirstFactor) ? pair.a : pair.b) = values;
    }
  }
  return factors;
}

}  // namespace

void initialize_adapters(uint64_t seed, runtime::TensorSet& adapters) {
  std::ranges::fill(adapters.all(), 0.0F);
  for (const graph::Parameter& parameter : adapters.parameters()) {
    if (!parameter.name.ends_with(kFirstFactor)) continue;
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
    const auto found = factors.find(parameter.name);
    if (found == factors.end()) return;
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
    kernels::Gemm(Matrix::of(scaled, rows), pair.a, Matrix::of(values, rows), {.accumulate = true})
        .run(scaled.data(), pair.a.data, values.data());
  };
}

}  // namespace propane::train
