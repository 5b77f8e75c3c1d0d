#include "runtime/updater.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/host_int8.h"
#include "compiler/ane/scaling.h"
#include "kernels/convert.h"
#include "kernels/int8.h"

namespace propane::runtime {

using engine::Access;
using kernels::Matrix;

Updater::Updater(const std::vector<graph::Parameter>& parameters,
                 const compiler::Schedule& schedule, const Workspace& workspace)
    : schedule_(schedule), workspace_(workspace), largest_(schedule.mirrors.size()) {
  std::map<int64_t, int> mirror_at;
  for (int i = 0; i < std::ssize(schedule.mirrors); ++i) {
    if (!schedule.mirrors[i].frozen) mirror_at[schedule.mirrors[i].offset] = i;
  }
  std::set<int64_t> from_engine;
  for (const compiler::Step& step : schedule.steps) {
    const auto* copy = std::get_if<compiler::Copy>(&step);
    if (copy != nullptr && copy->to.space == compiler::Space::kGradients) {
      from_engine.insert(copy->to.offset);
    }
  }
  // A mirror is several whole parameters, or one of the tiles that together make one.
  int64_t offset = 0;
  for (const graph::Parameter& parameter : parameters) {
    while (offset < parameter.offset + parameter.shape.elements()) {
      const int mirror = mirror_at.contains(offset) ? mirror_at[offset] : -1;
      const int64_t rows = mirror < 0 ? parameter.shape.rows() : schedule.mirrors[mirror].to.rows;
      segments_.push_back({offset, rows, parameter.shape.cols(), parameter.shape.rank() > 1, mirror,
                           from_engine.contains(offset)});
      offset += rows * parameter.shape.cols();
    }
  }
}

void Updater::load_frozen(const std::vector<graph::Parameter>& frozen, const ReadFrozen& read,
                          int64_t filled_bytes) {
  const FrozenSource source{&frozen, read};
  for (size_t i = 0; i < schedule_.mirrors.size(); ++i) {
    const compiler::Mirror& mirror = schedule_.mirrors[i];
    if (!mirror.frozen) continue;
    const int64_t first_byte = mirror.to.offset * static_cast<int64_t>(size_of(mirror.to.dtype));
    if (mirror.to.space == compiler::Space::kFrozen && first_byte < filled_bytes) continue;
    const Opened to(workspace_, mirror.to, Access::kWrite);
    const int64_t cols = mirror.to.cols;
    source.scan(mirror.offset, mirror.to.rows, cols, [&](int64_t row, std::span<float> values) {
      const int64_t rows = std::ssize(values) / cols;
      if (compiler::is_int8(mirror.to)) {
        kernels::quantize_rows(Matrix::of(values, rows), kernels::Int8Matrix::at(*to), row);
        return;
      }
      kernels::convert(Matrix::of(values, rows), (*to).row_range(row, rows), mirror.factor);
      largest_[i] = std::max(largest_[i], kernels::measure(values).largest);
    });
  }
}

void Updater::refresh() {
  for (size_t i = 0; i < schedule_.mirrors.size(); ++i) {
    const compiler::Mirror& mirror = schedule_.mirrors[i];
    if (mirror.frozen) continue;
    const auto master =
        workspace_.weights().subspan(mirror.offset, mirror.to.rows * mirror.to.cols);
    kernels::convert(Matrix::of(master, mirror.to.rows),
                     *Opened(workspace_, mirror.to, Access::kWrite), mirror.factor);
    if (!schedule_.bounds.empty()) largest_[i] = kernels::measure(master).largest;
  }
  write_bounds();
}

kernels::Magnitudes Updater::measure_gradients() const {
  kernels::Magnitudes total;
  for (const Segment& segment : segments_) {
    const kernels::Magnitudes part = kernels::measure(
        workspace_.gradients().subspan(segment.offset, segment.rows * segment.cols));
    total.sum_of_squares += part.sum_of_squares;
    if (segment.from_engine) total.largest = std::max(total.largest, part.largest);
  }
  return total;
}

void Updater::apply(kernels::AdamW update, std::span<float> first_moments,
                    std::span<float> second_moments) {
  const float weight_decay = update.weight_decay;
  for (const Segment& segment : segments_) {
    update.weight_decay = segment.decays ? weight_decay : 0;
    kernels::AdamWSlice slice{&workspace_.weights()[segment.offset],
                              &workspace_.gradients()[segment.offset],
                              &first_moments[segment.offset],
                              &second_moments[segment.offset],
                              {.rows = segment.rows, .cols = segment.cols}};
    if (segment.mirror < 0) {
      kernels::adamw(update, slice);
      continue;
    }
    const compiler::Mirror& mirror = schedule_.mirrors[segment.mirror];
    const Opened copy(workspace_, mirror.to, Access::kWrite);
    slice.copy = *copy;
    slice.copy_factor = mirror.factor;
    largest_[segment.mirror] = kernels::adamw(update, slice);
  }
  write_bounds();
}

void Updater::write_bounds() const {
  for (const compiler::Bounds& bounds : schedule_.bounds) {
    const Opened opened(workspace_, schedule_.view_of(bounds.surface), Access::kWrite);
    const Matrix& rows = *opened;
    for (int64_t r = 0; r < rows.rows; ++r) {
      std::fill_n(static_cast<uint16_t*>(rows.at(r)), rows.cols,
                  to_f16(compiler::weight_bound(largest_[bounds.mirrors[r]])));
    }
  }
}

}  // namespace propane::runtime
