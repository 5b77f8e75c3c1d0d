// The dashboard's picture of a run, for a window of any size.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "monitor/dashboard/line.h"
#include "monitor/run_reader.h"

namespace propane::monitor {

// Draws at most `height` lines of at most `width` columns. What matters least is the first to go.
// `notes` are shown at the foot, the latest last.
std::vector<Line> draw_frame(const RunView& run, std::span<const std::string> notes, int width,
                             int height);

}  // namespace propane::monitor
