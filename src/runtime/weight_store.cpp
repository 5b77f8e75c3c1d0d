#include "runtime/weight_store.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/convert.h"
#include "kernels/int8.h"
#include "kernels/optimizer.h"

namespace propane::runtime {

using kernels::Matrix;

Mapped WorkingCopy::map() const {
  if (!surface) return Mapped({buffer.data(), form.dtype, form.rows, form.cols, form.cols});
  const auto [rows, cols] =
      form.transposed ? std::pair(form.cols, form.rows) : std::pair(form.rows, form.cols);
  const int64_t stride = compiler::surface_stride(cols);
  return {*surface, engine::Access::kWrite, {{}, 0, 0, form.dtype, rows, cols, stride}};
}

void WeightStore::scan(bool frozen, int64_t offset, int64_t rows, int64_t cols,
                       const Visit& visit) const {
  constexpr int64_t kElementsAtOnce = 1 << 22;
  PROPANE_CHECK(!frozen || frozen_.read, "these frozen weights need a reader");
  const std::vector<graph::Parameter>& all = frozen ? model_.frozen() : model_.parameters();
  std::vector<float> values;
  for (int64_t row = 0, count = 0; row < rows; row += count) {
    const int64_t at = offset + row * cols;
    const graph::Parameter& parameter = graph::overlapping(all, at, at + 1).front();
    count = std::min({rows - row, (parameter.end() - at) / cols, ceil_div(kElementsAtOnce, cols)});
    values.resize(count * cols);
    if (frozen) {
      frozen_.read(parameter, (at - parameter.offset) / cols, values);
    } else {
      std::ranges::copy(trained_.all().subspan(at, values.size()), values.begin());
    }
    visit(row, values);
  }
}

Norms WeightStore::norms(bool frozen, int64_t begin, int64_t end) {
  const std::vector<graph::Parameter>& all = frozen ? model_.frozen() : model_.parameters();
  Norms total;
  for (const graph::Parameter& p : graph::overlapping(all, begin, end)) {
    std::optional<Norms>& known = (frozen ? frozen_norms_ : trained_norms_)[&p - all.data()];
    if (!known) {
      Norms found;
      const int64_t cols = p.shape.cols();
      scan(frozen, p.offset, p.shape.rows(), cols, [&](int64_t /*row*/, std::span<float> values) {
        found.add(kernels::norms_of(Matrix::of(values, std::ssize(values) / cols)));
      });
      known = found;
    }
    total.add(*known);
  }
  return total;
}

std::shared_ptr<WorkingCopy> WeightStore::share(const compiler::WorkingCopy& form,
                                                engine::Engine* engine) {
  std::weak_ptr<WorkingCopy>& known = copies_[{form, form.on_engine ? engine : nullptr}];
  if (auto copy = known.lock()) return copy;
  auto copy = std::make_shared<WorkingCopy>(WorkingCopy{form});
  if (form.on_engine) {
    copy->surface = engine->allocate({"fp16", form.surface().shape});
  } else {
    copy->buffer = Buffer(form.size_bytes());
  }
  fill(*copy);
  known = copy;
  return copy;
}

void WeightStore::refresh() {
  std::ranges::fill(trained_norms_, std::nullopt);
  for (const auto& [key, known] : copies_) {
    if (const auto copy = known.lock(); copy && !copy->form.frozen) fill(*copy);
  }
}

void WeightStore::fill(WorkingCopy& copy) const {
  const compiler::WorkingCopy& form = copy.form;
  const Mapped to = copy.map();
  scan(form.frozen, form.offset, form.rows, form.cols, [&](int64_t row, std::span<float> values) {
    const Matrix from = Matrix::of(values, std::ssize(values) / form.cols);
    if (form.dtype == DType::kInt8Blocks) {
      return kernels::quantize_rows(from, kernels::Int8Matrix::at(*to), row);
    }
    if (form.transposed)
      return kernels::transpose(from, to->col_range(row, from.rows), form.prescale);
    kernels::convert(from, to->row_range(row, from.rows), form.prescale);
  });
}

}  // namespace propane::runtime
