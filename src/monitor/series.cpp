#include "monitor/series.h"

#include <algorithm>

namespace propane::monitor {

void Series::Stretch::absorb(const Stretch& next) {
  if (count == 0) {
    *this = next;
    return;
  }
  last_step = next.last_step;
  count += next.count;
  mean += (next.mean - mean) * static_cast<double>(next.count) / static_cast<double>(count);
  low = std::min(low, next.low);
  high = std::max(high, next.high);
}

void Series::add(int64_t step, double value) {
  if (!empty() && step <= last_.step) return;
  last_ = {step, value};
  if (lowest_.step == 0 || value < lowest_.value) lowest_ = last_;
  recent_[count_++ % std::ssize(recent_)] = value;

  if (stretches_.empty() || stretches_.back().count == points_per_stretch_) {
    if (stretches_.size() == kMaxStretches) {
      stretches_ = thinned(kMaxStretches / 2);
      points_per_stretch_ *= 2;
    }
    stretches_.emplace_back();
  }
  stretches_.back().absorb({step, step, 1, value, value, value});
}

void Series::scale(double factor) {
  for (Stretch& stretch : stretches_) {
    for (double* value : {&stretch.mean, &stretch.low, &stretch.high}) *value *= factor;
  }
  for (double& value : recent_) value *= factor;
  last_.value *= factor;
  lowest_.value *= factor;
}

std::vector<Series::Stretch> Series::thinned(size_t count) const {
  std::vector<Stretch> merged;
  const size_t group = (stretches_.size() + count - 1) / count;
  for (size_t i = 0; i < stretches_.size(); ++i) {
    if (i % group == 0) merged.emplace_back();
    merged.back().absorb(stretches_[i]);
  }
  return merged;
}

Series::Stretch Series::whole() const { return empty() ? Stretch{} : thinned(1).front(); }

double Series::recent() const {
  auto values = recent_;
  const int64_t count = std::min<int64_t>(count_, std::ssize(values));
  std::nth_element(values.begin(), values.begin() + count / 2, values.begin() + count);
  return values[count / 2];
}

}  // namespace propane::monitor
