#include "monitor/dashboard/frame.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "monitor/dashboard/chart.h"
#include "monitor/figures.h"
#include "text/printable.h"

namespace propane::monitor {
namespace {

using train::RunState;
using Lines = std::vector<Line>;

constexpr int kPanelWidth = 26;
constexpr int kGap = 3;
constexpr int kTallestChart = 30;

// The parts differ in their glyphs too, for a terminal with no colour.
constexpr std::array kPartGlyphs = {U'█', U'▒', U'░'};
constexpr std::array kPartInks = {Ink::kMagenta, Ink::kCyan, Ink::kGreen};

int size_of(const Lines& lines) { return static_cast<int>(lines.size()); }

void append(Lines& lines, const Lines& more) {
  lines.insert(lines.end(), more.begin(), more.end());
}

Ink ink_of(RunState state) {
  switch (state) {
    case RunState::kRunning: return Ink::kCyan;
    case RunState::kFinished: return Ink::kGreen;
    case RunState::kFailed:
    case RunState::kKilled: return Ink::kRed;
    default: return Ink::kYellow;
  }
}

Line title(const RunView& run, int width) {
  const train::RunInfo& info = run.info;
  const Line state(info.state == RunState::kUnknown ? "" : name_of(info.state), ink_of(info.state));
  const int room = width - state.width() - 2;
  Line line = Line(run.name, Ink::kBold).cut(std::max(room / 2, std::min(room, 20)));
  const auto add = [&](const std::string& fact) {
    const Line more = Line(" · ", Ink::kDim).add(fact);
    if (!fact.empty() && line.width() + more.width() <= room) line.add(more);
  };
  add(info.description);
  add(info.model);
  if (info.parameters > 0) add(short_text(static_cast<double>(info.parameters)) + " parameters");
  return line.justify(state, width);
}

Line progress(const RunView& run, int width) {
  const History& h = run.history;
  const int64_t steps = run.info.steps;
  Line words = Line("step ", Ink::kDim).add(count_text(static_cast<double>(h.step)));
  if (steps > 0) words.add("/" + count_text(static_cast<double>(steps)), Ink::kDim);
  const auto add = [&](const std::optional<double>& seconds, const char* what) {
    const Line more = Line("  " + duration_text(seconds.value_or(0))).add(what, Ink::kDim);
    if (seconds && words.width() + more.width() <= width) words.add(more);
  };
  if (run.info.state == RunState::kRunning) add(h.seconds_left(steps), " left");
  add(h.seconds_spent(), " spent");

  // The width moves in coarse steps, so that the bar does not shake as the words change.
  const int bar = width - std::max((words.width() + 11) / 10 * 10, 40);
  if (steps == 0 || bar < 8) return words;
  const double share = std::min(static_cast<double>(h.step) / static_cast<double>(steps), 1.0);
  const int filled = static_cast<int>(share * bar);
  return Line()
      .add(U'━', ink_of(run.info.state), filled)
      .add(U'─', Ink::kDim, bar - filled)
      .justify(words, width);
}

struct Figure {
  Line name, value;
  int group;
};

// The most needed figures come first.
std::vector<Figure> figures_of(const RunView& run) {
  const History& h = run.history;
  std::vector<Figure> figures;
  const auto add = [&](int group, const Series& series, const char* name, const std::string& value,
                       Ink ink = Ink::kPlain) {
    if (!series.empty()) figures.push_back({Line(name, Ink::kDim), Line(value, ink), group});
  };
  add(0, h.loss, "loss", h.last_loss_lost ? "not finite" : loss_text(h.loss.last().value),
      h.last_loss_lost ? Ink::kRed : Ink::kCyan);
  add(0, h.val_loss, "validation", loss_text(h.val_loss.last().value), Ink::kYellow);
  add(1, h.tokens_per_s, run.is_emulated() ? "tokens/s, emulated" : "tokens/s",
      count_text(h.tokens_per_s.recent()), Ink::kBold);
  add(1, h.step_ms, "step", ms_text(h.step_ms.recent()));
  for (const StepPart& part : parts_of_a_step(run)) {
    Line name = Line().add(kPartGlyphs[part.kind], kPartInks[part.kind]).add(" ");
    figures.push_back({name.add(part.name, Ink::kDim), Line(ms_text(part.ms)), 1});
  }
  add(2, h.peak_memory_bytes, "peak memory", bytes_text(h.peak_memory_bytes.last().value));
  add(2, h.engine_watts, "engine power", fmt::format("{:.3g} W", h.engine_watts.last().value));
  add(0, h.loss_scale, "loss scale", count_text(h.loss_scale.last().value));
  add(0, h.learning_rate, "learning rate", fmt::format("{:.2e}", h.learning_rate.last().value));
  add(0, h.grad_norm, "gradient norm", loss_text(h.grad_norm.last().value));
  if (h.overflows > 0) add(0, h.loss_scale, "overflows", count_text(h.overflows), Ink::kYellow);
  if (h.val_loss.lowest().step != h.val_loss.last().step) {
    add(0, h.val_loss, "best validation", loss_text(h.val_loss.lowest().value));
  }
  return figures;
}

Line time_bar(const RunView& run) {
  const std::vector<StepPart> parts = parts_of_a_step(run);
  double total = 0, so_far = 0;
  for (const StepPart& part : parts) total += part.ms;
  Line bar;
  for (const StepPart& part : parts) {
    so_far += part.ms;
    const int end = total > 0 ? std::lround(so_far / total * kPanelWidth) : 0;
    bar.add(kPartGlyphs[part.kind], kPartInks[part.kind], end - bar.width());
  }
  return bar;
}

// Lays the figures out in a column. The gaps between groups go first, and then the last figures.
Lines panel(const RunView& run, int height) {
  std::vector<Figure> figures = figures_of(run);
  if (std::ssize(figures) > height) figures.resize(height);
  int spare = height - static_cast<int>(figures.size());
  const Line bar = time_bar(run);
  const bool has_bar = bar.width() > 0 && spare-- > 0;
  Lines lines;
  for (int group = 0; group < 3; ++group) {
    if (group > 0 && spare-- > 0) lines.emplace_back();
    for (Figure& figure : figures) {
      if (figure.group == group) lines.push_back(figure.name.justify(figure.value, kPanelWidth));
    }
    if (group == 1 && has_bar) lines.push_back(bar);
  }
  const auto add_trend = [&](const char* name, const Series& series) {
    if (series.stretches().size() < 2 || size_of(lines) + 3 > height) return;
    append(lines, {Line(), Line(name, Ink::kDim), draw_sparkline(series, kPanelWidth)});
  };
  add_trend("learning rate so far", run.history.learning_rate);
  add_trend("gradient norm so far", run.history.grad_norm);
  add_trend("tokens/s so far", run.history.tokens_per_s);
  return lines;
}

// Puts as many figures on a line as fit.
Lines flow(const RunView& run, int width) {
  Lines lines;
  for (Figure& figure : figures_of(run)) {
    const Line& item = figure.name.add(" ").add(figure.value);
    if (!lines.empty() && lines.back().width() + 2 + item.width() <= width) {
      lines.back().add("  ").add(item);
    } else {
      lines.push_back(item);
    }
  }
  return lines;
}

Lines body(const RunView& run, int width, int height) {
  const History& h = run.history;
  if (h.empty()) {
    const bool waiting = run.info.state == RunState::kWaiting;
    return {Line(), Line(waiting ? "No run has started here yet." : "No step yet.", Ink::kDim)};
  }
  const int chart_width = width - kPanelWidth - kGap;
  if (!h.loss.empty() && chart_width >= 40 && height > 10) {
    Lines lines = draw_chart(h, chart_width, std::min(height - 1, kTallestChart));
    const Lines side = panel(run, size_of(lines));
    for (int i = 0; i < size_of(side); ++i) lines[i].pad(chart_width + kGap).add(side[i]);
    lines.insert(lines.begin(), Line());
    return lines;
  }
  Lines lines = flow(run, width);
  const int room = height - size_of(lines) - 1;
  if (!h.loss.empty() && width >= kLeastChartWidth && room >= kLeastChartHeight) {
    lines.emplace_back();
    append(lines, draw_chart(h, width, std::min(room, kTallestChart)));
  }
  return lines;
}

// It always has `height` lines, so that the chart keeps its size from one sample to the next.
Lines sample(const History::StepSample& latest, int width, int height) {
  Line heading = Line().add(U'─', Ink::kDim, 2);
  heading.add(" sample at step " + count_text(static_cast<double>(latest.step)) + " ", Ink::kDim);
  Lines paragraphs(1);
  const auto add = [&](const std::string& words, Ink ink) {
    std::string piece;
    for (const char c : text::printable(words)) {
      if (c != '\n') {
        piece += c == '\t' ? ' ' : c;
      } else if (paragraphs.back().add(piece, ink).width() > 0) {
        paragraphs.emplace_back();
        piece.clear();
      }
    }
    paragraphs.back().add(piece, ink);
  };
  add(latest.prompt, Ink::kBold);
  constexpr int kPromptLines = 3;  // A chat's whole prompt would leave no room for the reply.
  if (size_of(paragraphs) > kPromptLines)
    paragraphs.erase(paragraphs.begin(), paragraphs.end() - kPromptLines);
  add(latest.text, Ink::kPlain);

  Lines lines = {heading.add(U'─', Ink::kDim, width - heading.width())};
  for (const Line& paragraph : paragraphs) append(lines, paragraph.wrap(width));
  if (lines.back().width() == 0) lines.pop_back();
  if (size_of(lines) > height) lines[height - 1].add(U'…', Ink::kDim);
  lines.resize(height);
  return lines;
}

Lines foot(const RunView& run, std::span<const std::string> notes, int width, int height) {
  Lines lines;
  for (const std::string& note : notes) lines.push_back(Line(note, Ink::kYellow));
  for (const std::string& problem : run.problems) lines.push_back(Line(problem, Ink::kYellow));
  if (run.info.state == RunState::kFailed && !run.info.error.empty()) {
    Lines error = Line(run.info.error, Ink::kRed).wrap(width);
    error.resize(std::min(size_of(error), height));
    append(lines, error);
  }
  lines.erase(lines.begin(), lines.end() - std::min(size_of(lines), height));
  return lines;
}

}  // namespace

std::vector<Line> draw_frame(const RunView& run, std::span<const std::string> notes, int width,
                             int height) {
  const int inner = std::max(width, 2);
  Lines lines;
  if (height > 2) lines.push_back(title(run, inner));
  if (run.info.state != RunState::kWaiting || height <= 2) lines.push_back(progress(run, inner));

  const Lines last = foot(run, notes, inner, std::clamp(height / 6, height > 3 ? 1 : 0, 4));
  int room = height - size_of(lines) - size_of(last);
  const int sample_height = run.history.samples.empty() || room < 12 ? 0 : std::min(room / 4, 9);
  const bool has_gap = sample_height > 4;
  room -= sample_height + (has_gap ? 1 : 0);

  Lines middle = body(run, inner, room);
  middle.resize(std::clamp(room, 0, size_of(middle)));
  append(lines, middle);
  if (has_gap) lines.emplace_back();
  if (sample_height > 0) append(lines, sample(run.history.samples.back(), inner, sample_height));
  append(lines, last);

  lines.resize(std::clamp(height, 0, size_of(lines)));
  for (Line& line : lines) line.cut(width);
  return lines;
}

}  // namespace propane::monitor
