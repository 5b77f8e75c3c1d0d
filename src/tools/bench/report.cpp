#include "tools/bench/report.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "engine/ane/machine.h"
#include "target/cost.h"

namespace propane::tools::bench {
namespace {

using Cells = std::vector<std::string>;

std::vector<Figure> fit_to_show(std::vector<Figure> figures, const Subject& subject) {
  for (Figure& figure : figures) {
    if (figure.source == Figure::Source::kClock && subject.is_emulated()) figure.value.reset();
  }
  return figures;
}

// Lists a row's times, each under its true name, and then its other figures.
std::vector<Figure> figures_of(const Row& row, const Subject& subject) {
  const bool emulated = subject.is_emulated() && !row.host_only;
  std::vector<Figure> figures = {{"measured_ms", "measured ms", emulated ? std::nullopt : row.ms}};
  if (subject.is_emulated()) {
    figures.push_back({"emulator_ms", "emulator ms", emulated ? row.ms : std::nullopt});
  }
  figures.push_back({"predicted_ms", "predicted ms", row.predicted_ms});
  for (Figure& figure : fit_to_show(row.figures, subject)) figures.push_back(std::move(figure));
  if (!row.failure.empty()) {
    for (Figure& figure : figures) figure.value.reset();
  }
  return figures;
}

bool is_whole(double value) { return std::abs(value) < 0x1p53 && value == std::floor(value); }

void add_figures(JsonValue& object, const std::vector<Figure>& figures) {
  for (const Figure& figure : figures) {
    if (figure.value && is_whole(*figure.value)) {
      object[figure.key] = static_cast<int64_t>(*figure.value);
    } else {
      object[figure.key] = figure.value;
    }
  }
}

// Prints three significant digits or more, and no exponent.
std::string cell_of(double value) {
  if (is_whole(value) || !std::isfinite(value)) return fmt::format("{:.0f}", value);
  const int decimals = 2 - static_cast<int>(std::floor(std::log10(std::abs(value))));
  return fmt::format("{:.{}f}", value, std::clamp(decimals, 0, 7));
}

// The first column is set to the left. Each line is followed by its remark.
std::string align(const std::vector<Cells>& lines, const Cells& remarks = {}) {
  std::vector<size_t> widths;
  for (const Cells& cells : lines) {
    widths.resize(std::max(widths.size(), cells.size()));
    for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  std::string text;
  for (size_t at = 0; at < lines.size(); ++at) {
    const Cells& cells = lines[at];
    text += fmt::format("{:<{}}", cells[0], widths[0]);
    for (size_t i = 1; i < cells.size(); ++i) text += fmt::format("  {:>{}}", cells[i], widths[i]);
    if (at < remarks.size() && !remarks[at].empty()) text += "  failed: " + remarks[at];
    text += '\n';
  }
  return text;
}

// A column that would be empty is left out.
std::string table_of(const std::vector<Row>& rows, const Subject& subject) {
  std::vector<Cells> lines = {{""}};
  Cells headings, failures = {""};
  const auto is_shown = [](const Figure& figure) {
    return figure.value && !figure.heading.empty();
  };
  for (const Row& row : rows) {
    for (const Figure& figure : figures_of(row, subject)) {
      if (std::ranges::count(headings, figure.heading) == 0) headings.push_back(figure.heading);
    }
    lines.push_back({row.name});
    failures.push_back(row.failure);
  }
  for (const std::string& heading : headings) {
    Cells column(rows.size(), "-");
    bool has_values = false;
    for (size_t i = 0; i < rows.size(); ++i) {
      for (const Figure& figure : figures_of(rows[i], subject)) {
        if (figure.heading != heading || !is_shown(figure)) continue;
        column[i] = cell_of(*figure.value);
        has_values = true;
      }
    }
    if (!has_values) continue;
    lines[0].push_back(heading);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i].failure.empty()) lines[i + 1].push_back(column[i]);
    }
  }
  return align(lines, failures);
}

std::string legend(const Subject& subject) {
  const std::string_view relative = target::timed_relative(*subject.chip);
  std::string text = fmt::format(
      "Predicted times are the cost model's, for the Neural Engine of {}{}.\n", subject.chip->name,
      relative == subject.chip->name ? "" : fmt::format(" at the rates of {}", relative));
  if (subject.is_emulated()) {
    text += fmt::format(
        "{} runs on this CPU: its time says nothing of a Neural Engine's.\n",
        subject.kind == device::Backend::kEmu ? "The emulator" : "The stand-in's emulator");
  }
  return text;
}

}  // namespace

int Report::failures() const {
  return static_cast<int>(
      std::ranges::count_if(rows, [](const Row& row) { return !row.failure.empty(); }));
}

JsonValue Report::json() const {
  JsonValue objects = JsonValue::array();
  for (const Row& row : rows) {
    JsonValue object = {{"name", row.name},
                        {"failure", row.failure.empty() ? JsonValue() : JsonValue(row.failure)}};
    add_figures(object, figures_of(row, subject));
    object["workload"] = row.workload;
    objects.push_back(object);
  }
  const engine::Machine machine = engine::describe_machine();
  JsonValue object = {{"bench", name},
                      {"device", name_of(subject.kind)},
                      {"processor", machine.processor},
                      {"os", machine.os + " " + machine.os_version},
                      {"threads", thread_count()},
                      {"precision", name_of(subject.precision)},
                      {"chip", subject.chip->name},
                      {"rates_of", target::timed_relative(*subject.chip)},
                      {"workload", workload},
                      {"failures", failures()}};
  add_figures(object, fit_to_show(figures, subject));
  object["rows"] = objects;
  return object;
}

std::string Report::table() const {
  std::vector<Cells> lines;
  for (const Figure& figure : fit_to_show(figures, subject)) {
    if (figure.value && !figure.heading.empty()) {
      lines.push_back({figure.heading, cell_of(*figure.value)});
    }
  }
  return fmt::format("{}, on {}\n{}\n{}{}{}", title, subject.description, legend(subject),
                     table_of(rows, subject), lines.empty() ? "" : "\n", align(lines));
}

double median(std::vector<double> values) {
  PROPANE_CHECK(!values.empty(), "the median of nothing");
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace propane::tools::bench
