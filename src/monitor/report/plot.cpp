#include "monitor/report/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "monitor/figures.h"
#include "monitor/report/html.h"

namespace propane::monitor {
namespace {

using Stretch = Series::Stretch;

constexpr double kLeft = 52, kRight = 16, kTop = 8, kBottom = 24;
constexpr size_t kPointsOnALine = 160;
constexpr double kRoomForAMark = 9;

struct Axes {
  double width, height;
  Scale steps, values;

  [[nodiscard]] double x(double step) const {
    return std::lerp(kLeft, width - kRight, steps.position(step));
  }
  [[nodiscard]] double y(double value) const {
    return std::lerp(height - kBottom, kTop, values.position(value));
  }
  [[nodiscard]] std::string point(const Stretch& at, double value) const {
    return fmt::format("{:.1f},{:.1f} ", x(at.middle()), y(value));
  }
};

std::string draw_grid(const Axes& axes) {
  std::string svg;
  for (const double value : axes.values.ticks(static_cast<int>(axes.height / 45))) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0},{1:.1f}H{2}"/><text class="y" x="{3}" y="{1:.1f}">{4}</text>)",
        kLeft, axes.y(value), axes.width - kRight, kLeft - 8, short_text(value + 0.0));
  }
  const double floor = axes.height - kBottom;
  svg += fmt::format(R"(<path class="axis" d="M{},{}H{}"/>)", kLeft, floor, axes.width - kRight);
  for (const double step : axes.steps.ticks(5)) {
    if (step != std::floor(step)) continue;
    svg += fmt::format(
        R"(<path class="axis" d="M{0:.1f},{1}v4"/><text class="x" x="{0:.1f}" y="{2}">{3}</text>)",
        axes.x(step), floor, floor + 18, short_text(step));
  }
  return svg;
}

// The line is the mean of neighbouring steps. The band behind it reaches every extreme.
std::string draw_curve(const Axes& axes, const Series& series, const std::string& name) {
  const std::span<const Stretch> fine = series.stretches();
  const std::vector<Stretch> points = series.thinned(kPointsOnALine);
  std::string svg = fmt::format("<title>{}</title>", name);
  if (points.front().count > 1) {
    svg += R"(<polygon class="band" points=")";
    for (const Stretch& s : fine) svg += axes.point(s, s.high);
    for (size_t i = fine.size(); i-- > 0;) svg += axes.point(fine[i], fine[i].low);
    svg += R"("/>)";
  }
  svg += R"(<polyline class="line" points=")";
  for (const Stretch& s : points) svg += axes.point(s, s.mean);
  svg += R"("/>)";
  const double length = axes.x(points.back().middle()) - axes.x(points.front().middle());
  if (points.size() > 1 && length < kRoomForAMark * static_cast<double>(points.size() - 1)) {
    // The points are too close for marks, and the line may be too short to be seen.
    svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="1.5"/>)",
                       axes.x(points.back().middle()), axes.y(points.back().mean));
    return svg;
  }
  for (const Stretch& s : points) {
    svg += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{}: {} at step {}</title></circle>)",
        axes.x(s.middle()), axes.y(s.mean), name, short_text(s.mean), s.last_step);
  }
  return svg;
}

}  // namespace

std::string classes_of_run(size_t index) {
  return fmt::format("c{} d{} r{}", index % 8, index / 8 % 3, index);
}

std::string draw_plot(std::span<const RunView> runs, const PlotStyle& style,
                      const std::string& caveat) {
  Stretch all;
  int64_t last_step = 1;
  for (const RunView& run : runs) {
    const Series& series = run.history.*style.series;
    if (!series.empty()) all.absorb(series.whole());
    last_step = std::max(last_step, run.history.step);
  }
  if (all.count == 0) return "";
  const double low = style.from_zero ? std::min(all.low, 0.0) : all.low;
  const Axes axes{style.is_large ? 540.0 : 350.0, style.is_large ? 300.0 : 200.0,
                  Scale(0, static_cast<double>(last_step)), Scale(low, all.high, style.may_be_log)};

  std::string note = escape_html(caveat);
  if (axes.values.is_log()) note += note.empty() ? "log scale" : "; log scale";
  std::string html =
      fmt::format(R"(<figure class="{0}"><figcaption>{1} <small>{2}</small></figcaption>)"
                  R"(<svg viewBox="0 0 {3} {4}" role="img" aria-label="{1}, by step">{5})",
                  style.is_large ? "large" : "small", style.title, note, axes.width, axes.height,
                  draw_grid(axes));
  std::string legend;
  for (size_t i = 0; i < runs.size(); ++i) {
    const Series& series = runs[i].history.*style.series;
    if (series.empty()) continue;
    html += fmt::format("\n<g class=\"{}\">{}</g>", classes_of_run(i),
                        draw_curve(axes, series, escape_html(runs[i].name)));
    legend += fmt::format(R"(<bdi class="legend {}">{}</bdi>)", classes_of_run(i),
                          escape_html(runs[i].name));
  }
  return html + fmt::format("</svg>{}</figure>\n", style.is_large ? legend : "");
}

}  // namespace propane::monitor
