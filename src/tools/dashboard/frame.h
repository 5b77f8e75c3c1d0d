// The dashboard's picture of a run, for a window of any size.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/dashboard/line.h"
#include "train/run_reader.h"

namespace propane::tools {

// At most `height` lines of at most `width` columns. What matters least is the first to go.
// `notes` are shown at the foot, the latest last.
std::vector<Line> draw_frame(const train::RunView& run, std::span<const std::string> notes,
                             int width, int height);

}  // namespace propane::tools
