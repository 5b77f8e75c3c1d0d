// A value over a run's steps, in bounded memory.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace propane::monitor {

// Neighbouring points are merged as it grows. A stretch keeps its extremes, so no spike is lost.
class Series {
 public:
  static constexpr size_t kMaxStretches = 1024;

  struct Point {
    int64_t step = 0;
    double value = 0;
  };
  struct Stretch {
    int64_t first_step = 0;
    int64_t last_step = 0;
    int64_t count = 0;
    double mean = 0;
    double low = 0;
    double high = 0;

    [[nodiscard]] double middle() const {
      return static_cast<double>(first_step) + static_cast<double>(last_step - first_step) / 2;
    }
    void absorb(const Stretch& next);
  };

  // Ignores a step that is not past the last one. `value` must be finite.
  void add(int64_t step, double value);
  // Changes the unit of the values so far. `factor` must be positive.
  void scale(double factor);

  [[nodiscard]] bool empty() const { return count_ == 0; }
  [[nodiscard]] std::span<const Stretch> stretches() const { return stretches_; }
  // Merges the stretches further, to at most `count`.
  [[nodiscard]] std::vector<Stretch> thinned(size_t count) const;

  // These give zeros if it is empty.
  [[nodiscard]] Stretch whole() const;
  [[nodiscard]] Point last() const { return last_; }
  // Step 0 comes before any training, and counts only while there is no other.
  [[nodiscard]] Point lowest() const { return lowest_; }
  // Returns the median of the last few points, which a pause in the run does not move.
  [[nodiscard]] double recent() const;

 private:
  std::vector<Stretch> stretches_;
  int64_t points_per_stretch_ = 1;
  int64_t count_ = 0;
  Point last_;
  Point lowest_;
  std::array<double, 31> recent_{};
};

}  // namespace propane::monitor
