// How a chip rounds and sums. The emulator keeps every tensor as fp32 numbers that fp16 could hold.
#pragma once

namespace propane::engine::emu {

// docs/emulator.md gives the evidence for each.
struct Arithmetic {
  bool ties_away = true;          // Ties round away from zero, or else to even.
  bool four_lanes = false;        // Products are first added in fours, which loses small ones.
  bool overflow_is_zero = false;  // An accumulator that overflows gives zero, or else infinity.
  bool truncates_taps = false;    // A convolution wider than 1x1 rounds its sum toward zero.
  bool wide_sums = false;         // Sums are taken in fp32, in place of the accumulator.
  bool unrounded = false;         // Results stay fp32, for a trace to compare with.

  static constexpr Arithmetic of_generation(int generation) {
    return {.ties_away = generation >= 2,
            .four_lanes = generation <= 2,
            .overflow_is_zero = generation == 3,
            .truncates_taps = generation >= 5};
  }
};

}  // namespace propane::engine::emu
