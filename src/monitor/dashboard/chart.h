// Curves in a terminal's characters.
#pragma once

#include <vector>

#include "monitor/dashboard/line.h"
#include "monitor/history.h"

namespace propane::monitor {

inline constexpr int kLeastChartWidth = 24;
inline constexpr int kLeastChartHeight = 5;

// Draws the losses in Braille dots, on exactly `height` lines, with the legend and the axes. The
// history must have some loss.
std::vector<Line> draw_chart(const History& history, int width, int height);

// Draws the whole series as bars from zero, on one line.
Line draw_sparkline(const Series& series, int width);

}  // namespace propane::monitor
