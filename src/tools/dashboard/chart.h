// Curves in a terminal's characters.
#pragma once

#include <vector>

#include "tools/dashboard/line.h"
#include "train/history.h"

namespace propane::tools {

inline constexpr int kLeastChartWidth = 24;
inline constexpr int kLeastChartHeight = 5;

// The losses in Braille dots: exactly `height` lines, with the legend and the axes. The history
// must have some loss.
std::vector<Line> draw_chart(const train::History& history, int width, int height);

// The whole series as bars from zero, on one line.
Line draw_sparkline(const train::Series& series, int width);

}  // namespace propane::tools
