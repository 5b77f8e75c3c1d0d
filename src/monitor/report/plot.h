// One value of several runs against their steps, as SVG.
#pragma once

#include <span>
#include <string>

#include "monitor/run_reader.h"

namespace propane::monitor {

struct PlotStyle {
  const char* title;
  Series History::* series;
  bool may_be_log = false;
  bool from_zero = false;
  bool is_large = false;
};

// Returns the CSS classes that give the nth run its colour and its dashes.
std::string classes_of_run(size_t index);

// Returns a <figure>, or nothing if no run has the value. `caveat` goes beside the title.
std::string draw_plot(std::span<const RunView> runs, const PlotStyle& style,
                      const std::string& caveat = "");

}  // namespace propane::monitor
