// A hash table keyed on two 32-bit numbers. Merging does little but look these up, and
// std::unordered_map would follow two pointers for each.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace propane::text {

class PairMap {
 public:
  static constexpr int32_t kAbsent = INT32_MAX;

  explicit PairMap(size_t expected = 0)
      : slots_(std::bit_ceil(2 * expected + 16)), shift_(std::countl_zero(slots_.size()) + 1) {}

  void set(uint32_t a, uint32_t b, int32_t value) {
    if (2 * ++count_ > slots_.size()) {
      --shift_;
      for (const Slot& old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (old.value != kAbsent) slots_[place_of(old.a, old.b)] = old;
      }
    }
    slots_[place_of(a, b)] = {a, b, value};
  }
  [[nodiscard]] int32_t get(uint32_t a, uint32_t b) const { return slots_[place_of(a, b)].value; }
  [[nodiscard]] bool contains(uint32_t a, uint32_t b) const { return get(a, b) != kAbsent; }

 private:
  struct Slot {
    uint32_t a = 0;
    uint32_t b = 0;
    int32_t value = kAbsent;
  };

  [[nodiscard]] size_t place_of(uint32_t a, uint32_t b) const {
    size_t i = (a * 0x9E3779B97F4A7C15 + b) * 0xBF58476D1CE4E5B9 >> shift_;
    while (slots_[i].value != kAbsent && (slots_[i].a != a || slots_[i].b != b)) {
      i = (i + 1) & (slots_.size() - 1);
    }
    return i;
  }

  std::vector<Slot> slots_;
  int shift_;  // Leaves as many bits of a hash as number the slots.
  size_t count_ = 0;
};

}  // namespace propane::text
