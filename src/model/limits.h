// The largest sizes that a file may claim: far above any published model's, and low enough that no
// count of elements or bytes overflows.
#pragma once

#include <cstdint>

namespace propane::model {

inline constexpr int64_t kMaxWidth = 1 << 18;
inline constexpr int64_t kMaxVocabulary = 1 << 22;
inline constexpr int64_t kMaxLayers = 1 << 10;
inline constexpr int64_t kMaxHeads = 1 << 10;
inline constexpr int64_t kMaxHeadDim = 1 << 12;
inline constexpr int64_t kMaxPositions = 1 << 30;

}  // namespace propane::model
