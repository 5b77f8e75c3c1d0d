// Bounds the time and memory of a rendering, since a template comes from a stranger.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace propane::text::jinja {

inline constexpr size_t kMaxValueBytes = size_t{1} << 28;  // It limits a string, or a whole list.

// While a Budget lives, the values of its thread draw on it, and throw Error once it is spent.
// Without one, the static functions do nothing.
class Budget {
 public:
  explicit Budget(int64_t steps);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  // A step takes about as long as looking up a variable, or as copying kBytesPerStep.
  static constexpr size_t kBytesPerStep = 512;
  static void spend(size_t steps);
  static void allocate(size_t bytes);
  static void release(size_t bytes) noexcept;
  // Use this for what would otherwise never be freed.
  static void run_at_end(std::function<void()> action);

 private:
  int64_t max_steps_;
  int64_t steps_ = 0;
  int64_t bytes_ = 0;
  std::vector<std::function<void()>> last_actions_;
};

// Throws Error if a value of `count` parts of `bytes` each would be too large to make.
void check_size(size_t bytes, size_t count = 1);

}  // namespace propane::text::jinja
