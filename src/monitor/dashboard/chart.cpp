#include "monitor/dashboard/chart.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "monitor/figures.h"

namespace propane::monitor {
namespace {

using Stretch = Series::Stretch;

constexpr int kLabelWidth = 7;

// A cell is two dots across and four down. Positions run from 0 to 1, rightwards and upwards.
class Dots {
 public:
  Dots(int columns, int rows)
      : columns_(columns), rows_(rows), cells_(static_cast<size_t>(columns) * rows) {}

  [[nodiscard]] int x_of(double position) const {
    return std::lround(position * (2 * columns_ - 1));
  }
  [[nodiscard]] int y_of(double position) const {
    return std::lround((1 - position) * (4 * rows_ - 1));
  }

  void join(int x0, int y0, int x1, int y1) {
    constexpr std::array<uint8_t, 8> kBits = {1, 8, 2, 16, 4, 32, 64, 128};
    const int length = std::max({std::abs(x1 - x0), std::abs(y1 - y0), 1});
    for (int i = 0; i <= length; ++i) {
      const int x = std::lround(std::lerp(x0, x1, 1.0 * i / length));
      const int y = std::lround(std::lerp(y0, y1, 1.0 * i / length));
      cells_[y / 4 * columns_ + x / 2] |= kBits[y % 4 * 2 + x % 2];
    }
  }

  [[nodiscard]] char32_t at(int column, int row) const { return cells_[row * columns_ + column]; }

 private:
  int columns_, rows_;
  std::vector<uint8_t> cells_;
};

struct Plot {
  Plot(const History& history, int columns, int rows)
      : steps(history.first_step, std::max(history.step, history.first_step + 1)),
        losses(range_of(history)),
        spread(columns, rows),
        loss(spread),
        validation(spread),
        marks(spread) {
    trace(history.loss, columns, loss);
    trace(history.val_loss, columns, validation);
    for (const Stretch& stretch : history.loss.stretches()) {
      spread.join(x(stretch), y(stretch.low), x(stretch), y(stretch.high));
    }
    for (const Stretch& stretch : history.val_loss.thinned(columns)) {
      marks.join(x(stretch), y(stretch.mean), x(stretch), y(stretch.mean));
    }
  }

  static Scale range_of(const History& history) {
    Stretch all = history.loss.whole();
    if (!history.val_loss.empty()) all.absorb(history.val_loss.whole());
    return {all.low, all.high, /*may_be_log=*/true};
  }

  [[nodiscard]] int x(const Stretch& s) const { return spread.x_of(steps.position(s.middle())); }
  [[nodiscard]] int y(double value) const { return spread.y_of(losses.position(value)); }

  void trace(const Series& series, int columns, Dots& dots) const {
    const std::vector<Stretch> points = series.thinned(2 * static_cast<size_t>(columns));
    for (size_t i = 0; i < points.size(); ++i) {
      const Stretch& from = points[i > 0 ? i - 1 : 0];
      dots.join(x(from), y(from.mean), x(points[i]), y(points[i].mean));
    }
  }

  // A cell has one colour, so the layers take turns.
  void add_cell(Line& line, int column, int row) const {
    constexpr char32_t kBraille = 0x2800;
    if (marks.at(column, row) != 0) {
      line.add(U'●', Ink::kYellow);
    } else if (const char32_t curve = loss.at(column, row)) {
      line.add(kBraille | curve, Ink::kCyan);
    } else if (const char32_t link = validation.at(column, row)) {
      line.add(kBraille | link, Ink::kYellow);
    } else {
      const char32_t rest = spread.at(column, row);
      line.add(rest != 0 ? kBraille | rest : U' ', Ink::kDim);
    }
  }

  Scale steps, losses;
  Dots spread, loss, validation, marks;
};

}  // namespace

std::vector<Line> draw_chart(const History& history, int width, int height) {
  const int columns = width - kLabelWidth - 1, rows = height - 3;
  const Plot plot(history, columns, rows);

  Line legend = Line().pad(kLabelWidth + 1).add(U'━', Ink::kCyan, 2).add(" loss");
  if (!history.val_loss.empty()) legend.add("  ").add(U'●', Ink::kYellow).add(" validation");
  if (plot.losses.is_log() && legend.width() + 11 <= width) legend.add("  log scale", Ink::kDim);
  std::vector<Line> lines = {legend.cut(width)};

  std::vector<Line> labels(rows);
  for (const double value : plot.losses.ticks(std::max(rows / 3, 3))) {
    labels[plot.y(value) / 4] = Line(short_text(value + 0.0), Ink::kDim).cut(kLabelWidth - 1);
  }
  for (int row = 0; row < rows; ++row) {
    Line line = Line().pad(kLabelWidth - 1 - labels[row].width()).add(labels[row]).add(" ");
    line.add(labels[row].width() > 0 ? U'┤' : U'│', Ink::kDim);
    for (int column = 0; column < columns; ++column) plot.add_cell(line, column, row);
    lines.push_back(line);
  }

  Line axis = Line().pad(kLabelWidth).add(U'└', Ink::kDim);
  Line numbers;
  for (const double step : plot.steps.ticks(std::max(columns / 14, 2))) {
    const int column = kLabelWidth + 1 + plot.spread.x_of(plot.steps.position(step)) / 2;
    const Line number(short_text(step), Ink::kDim);
    const int start = std::min(column - number.width() / 2, width - number.width());
    if (step != std::floor(step) || start <= numbers.width()) continue;
    axis.add(U'─', Ink::kDim, column - axis.width()).add(U'┬', Ink::kDim);
    numbers.pad(start).add(number);
  }
  lines.push_back(axis.add(U'─', Ink::kDim, width - axis.width()).cut(width));
  lines.push_back(numbers);
  return lines;
}

Line draw_sparkline(const Series& series, int width) {
  const std::span<const Stretch> all = series.stretches();
  const size_t count = std::min<size_t>(all.size(), width);
  std::vector<Stretch> bars(count);
  for (size_t i = 0; i < all.size(); ++i) bars[i * count / all.size()].absorb(all[i]);
  double highest = 0;
  for (const Stretch& bar : bars) highest = std::max(highest, bar.mean);
  const Scale scale(0, highest);
  Line line;
  for (const Stretch& bar : bars) {
    line.add(U'▁' + std::lround(6 * scale.position(bar.mean)), Ink::kCyan);
  }
  return line;
}

}  // namespace propane::monitor
