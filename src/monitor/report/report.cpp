#include "monitor/report/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/atomic_file.h"
#include "base/mapped_file.h"
#include "base/refusal.h"
#include "base/text_input.h"
#include "monitor/figures.h"
#include "monitor/report/html.h"
#include "monitor/report/plot.h"
#include "monitor/report/ranking.h"
#include "monitor/report/style.h"
#include "text/private_paths.h"

namespace propane::monitor {
namespace {

namespace fs = std::filesystem;
using Runs = std::span<const RunView>;

constexpr const char* kNothing = R"(<span class="soft">–</span>)";
constexpr std::string_view kEndOfTitle = " · propane</title>";  // It marks a page as a report.

constexpr std::array<PlotStyle, 8> kPlots = {{
    {.title = "Training loss", .series = &History::loss, .may_be_log = true, .is_large = true},
    {.title = "Validation loss",
     .series = &History::val_loss,
     .may_be_log = true,
     .is_large = true},
    {.title = "Learning rate", .series = &History::learning_rate, .from_zero = true},
    {.title = "Gradient norm", .series = &History::grad_norm, .may_be_log = true},
    {.title = "Tokens a second", .series = &History::tokens_per_s, .from_zero = true},
    {.title = "Loss scale", .series = &History::loss_scale, .may_be_log = true},
    {.title = "Peak memory, bytes", .series = &History::peak_memory_bytes, .from_zero = true},
    {.title = "Engine power, watts", .series = &History::engine_watts, .from_zero = true},
}};

std::string name_tag(Runs runs, size_t i) {
  return fmt::format(R"(<bdi class="name {}">{}</bdi>)", classes_of_run(i),
                     escape_html(runs[i].name));
}

std::string text_or_nothing(const std::string& text) {
  return text.empty() ? kNothing : escape_html(text);
}

std::string cell(bool known, const std::string& html) {
  return fmt::format("<td>{}</td>", known ? html : kNothing);
}

std::string result_row(Runs runs, size_t i, const Ranking& ranking) {
  const RunView& run = runs[i];
  const History& h = run.history;
  const std::string_view state = name_of(run.info.state);
  std::string steps = count_text(static_cast<double>(h.step));
  if (run.info.steps > h.step) {
    steps += fmt::format(" <small>of {}</small>", count_text(static_cast<double>(run.info.steps)));
  }
  const auto [best_step, best_loss] = h.val_loss.lowest();
  const double best = ranking.scores[i].value_or(best_loss);
  return fmt::format(R"(<tr><td><label class="{}"><input type="checkbox" id="r{}" checked>{})",
                     classes_of_run(i), i, name_tag(runs, i)) +
         "</label></td>" +
         cell(run.info.state != train::RunState::kUnknown,
              fmt::format(R"(<span class="{0}">{0}</span>)", state)) +
         cell(true, text_or_nothing(run.info.description)) + cell(true, steps) +
         cell(!h.loss.empty(), h.last_loss_lost ? "not finite" : loss_text(h.loss.last().value)) +
         cell(!h.val_loss.empty(), loss_text(h.val_loss.last().value)) +
         cell(!h.val_loss.empty(), fmt::format(R"(<span class="{}">{}</span> <small>at {}</small>)",
                                               ranking.is_best(i) ? "best" : "", loss_text(best),
                                               count_text(static_cast<double>(best_step)))) +
         cell(!h.tokens_per_s.empty(), count_text(h.tokens_per_s.recent()) +
                                           (run.is_emulated() ? " <small>emulated</small>" : "")) +
         cell(!h.step_ms.empty(), duration_text(h.seconds_spent().value_or(0))) +
         cell(!h.peak_memory_bytes.empty(), bytes_text(h.peak_memory_bytes.whole().high)) +
         "</tr>\n";
}

std::string results(Runs runs, const Ranking& ranking) {
  std::string html = fmt::format(
      R"(<div class="card"><table class="results"><thead><tr><th>Run</th><th>State</th>)"
      "<th>Device</th><th>Steps</th><th>Loss</th><th>Validation</th><th>Best{}</th>"
      "<th>Tokens/s</th><th>Time</th><th>Memory</th></tr></thead><tbody>\n",
      ranking.unit == Ranking::Unit::kBitsPerByte ? ", bits per byte" : "");
  std::string problems;
  if (ranking.unit == Ranking::Unit::kNone) {
    problems =
        "<p class=\"soft\">No run is marked best: their tokenizers may differ, and not all have "
        "recorded the bytes in a token.</p>\n";
  }
  for (size_t i = 0; i < runs.size(); ++i) {
    html += result_row(runs, i, ranking);
    std::vector<std::string> said = runs[i].problems;
    if (!runs[i].info.error.empty()) said.push_back(runs[i].info.error);
    for (const std::string& problem : said) {
      problems +=
          fmt::format("<p class=\"problem\">{} {}</p>\n", name_tag(runs, i), escape_html(problem));
    }
  }
  return html + "</tbody></table></div>\n" + problems;
}

std::string plot_in_bits_per_byte(Runs runs, PlotStyle style) {
  std::vector<RunView> scaled(runs.begin(), runs.end());
  for (RunView& run : scaled) (run.history.*style.series).scale(run.bits_per_byte(1).value_or(1));
  style.title = "Validation, bits per byte";
  return draw_plot(scaled, style);
}

std::string plots(Runs runs, Ranking::Unit unit) {
  std::string emulated;
  for (const RunView& run : runs) {
    if (run.is_emulated()) emulated += (emulated.empty() ? "emulated: " : ", ") + run.name;
  }
  std::string html = "<div class=\"plots\">\n";
  for (const PlotStyle& style : kPlots) {
    const bool is_validation = style.series == &History::val_loss;
    if (is_validation && unit == Ranking::Unit::kBitsPerByte) {
      html += plot_in_bits_per_byte(runs, style);
    } else if ((is_validation || style.series == &History::loss) && unit != Ranking::Unit::kLoss) {
      html += draw_plot(runs, style, "not comparable between tokenizers");
    } else {
      html += draw_plot(runs, style, style.series == &History::tokens_per_s ? emulated : "");
    }
  }
  return html + "</div>\n";
}

std::string step_times(Runs runs) {
  double longest = 1e-9;
  for (const RunView& run : runs) {
    double total = 0;
    for (const StepPart& part : parts_of_a_step(run)) total += part.ms;
    longest = std::max(longest, total);
  }
  std::string rows;
  for (size_t i = 0; i < runs.size(); ++i) {
    std::string bar, words;
    for (const StepPart& part : parts_of_a_step(runs[i])) {
      const int kind = part.kind;
      bar += fmt::format(R"(<i class="p{}" style="width:{:.2f}%"></i>)", kind,
                         100 * part.ms / longest);
      words += fmt::format(R"(<span class="part"><i class="key p{}"></i>{} {}</span>)", kind,
                           part.name, ms_text(part.ms));
    }
    if (bar.empty()) continue;
    rows += fmt::format(
        "<tr><td>{}</td><td><div class=\"bar\">{}</div></td><td>{}</td>"
        "<td>{}</td></tr>\n",
        name_tag(runs, i), bar, ms_text(runs[i].history.step_ms.recent()), words);
  }
  if (rows.empty()) return "";
  return R"(<h2>Where a step's time goes</h2><div class="card"><table class="times"><thead><tr>)"
         "<th>Run</th><th></th><th>Step</th><th>Parts</th></tr></thead><tbody>\n" +
         rows + "</tbody></table></div>\n";
}

using Fields = std::map<std::string, std::string>;

// Draws a table with a column for each run that has any fields. Those that differ come first.
std::string comparison(Runs runs, const char* title, const char* kind,
                       Fields (*fields_of)(const train::RunInfo&)) {
  std::vector<Fields> columns;
  std::set<std::string> names;
  std::string heads;
  for (size_t i = 0; i < runs.size(); ++i) {
    Fields fields = fields_of(runs[i].info);
    if (fields.empty()) continue;
    for (const auto& [name, value] : fields) names.insert(name);
    columns.push_back(std::move(fields));
    heads += fmt::format("<th>{}</th>", name_tag(runs, i));
  }
  std::string differing, same;
  for (const std::string& name : names) {
    std::set<std::string> values;
    std::string cells;
    for (Fields& fields : columns) {
      values.insert(fields[name]);
      cells += cell(true, text_or_nothing(fields[name]));
    }
    const bool differs = values.size() > 1;
    (differs ? differing : same) += fmt::format("<tr class=\"{}\"><th>{}</th>{}</tr>\n",
                                                differs ? "differs" : "", escape_html(name), cells);
  }
  if (names.empty()) return "";
  return fmt::format(R"(<h2>{}</h2><div class="card"><table class="settings"><thead><tr>)"
                     "<th>{}</th>{}</tr></thead><tbody>\n{}{}</tbody></table></div>\n",
                     title, kind, heads, differing, same);
}

Fields model_of(const train::RunInfo& info) {
  Fields fields = info.config;
  for (const auto& [name, count] :
       {std::pair{"Parameters", info.model_parameters}, {"Trained parameters", info.parameters}}) {
    if (count > 0) fields[name] = count_text(static_cast<double>(count));
  }
  return fields;
}

Fields flags_of(const train::RunInfo& info) {
  Fields flags;
  for (const auto& [key, value] : info.settings) flags["--" + key] = value;
  return flags;
}

std::string sample_block(const History::StepSample& sample) {
  return fmt::format("<small>step {}</small><pre dir=\"auto\"><b>{}</b>{}</pre>\n",
                     count_text(static_cast<double>(sample.step)), escape_html(sample.prompt),
                     escape_html(sample.text));
}

std::string samples(Runs runs) {
  std::string cards;
  for (size_t i = 0; i < runs.size(); ++i) {
    const std::vector<History::StepSample>& kept = runs[i].history.samples;
    if (kept.empty()) continue;
    cards += fmt::format(R"(<div class="card"><h3>{}</h3>{})", name_tag(runs, i),
                         sample_block(kept.back()));
    if (kept.size() > 1) {
      cards += "<details><summary>Earlier samples</summary>";
      for (auto s = kept.rbegin() + 1; s != kept.rend(); ++s) cards += sample_block(*s);
      cards += "</details>";
    }
    cards += "</div>\n";
  }
  return cards.empty() ? "" : "<h2>Samples</h2><div class=\"samples\">\n" + cards + "</div>\n";
}

// Returns the fewest last parts of `path` that none of the other `paths` ends with.
std::string short_name(const std::string& path, std::span<const std::string> paths) {
  for (size_t slash = path.rfind('/');; slash = path.rfind('/', slash - 1)) {
    const auto is_alike = [&](const std::string& other) {
      return other != path && other.ends_with(path.substr(slash));
    };
    if (slash == 0 || std::ranges::none_of(paths, is_alike)) return path.substr(slash + 1);
  }
}

std::vector<RunView> shareable(Runs runs) {
  std::vector<RunView> safe(runs.begin(), runs.end());
  for (RunView& run : safe) {
    run.info = run.info.shareable();
    for (std::string& problem : run.problems) problem = text::without_private_paths(problem);
  }
  return safe;
}

}  // namespace

std::vector<RunView> read_runs(std::span<const std::string> folders) {
  std::vector<RunView> runs;
  std::vector<std::string> paths;
  for (const std::string& folder : folders) {
    if (folder.empty()) throw Error("DIR: is empty; give the folder of a training run");
    RunReader reader(folder);
    reader.catch_up();
    reader.require_run();
    runs.push_back(reader.view());
    paths.push_back((fs::absolute(folder) / "").lexically_normal().parent_path().string());
  }
  for (size_t i = 0; i < runs.size(); ++i) runs[i].name = short_name(paths[i], paths);
  return runs;
}

std::string make_report(Runs given) {
  const Ranking ranking = rank_runs(given);
  const std::vector<RunView> runs = shareable(given);
  const std::string title =
      runs.size() == 1 ? escape_html(runs[0].name) : fmt::format("{} training runs", runs.size());
  std::string hiding;
  for (size_t i = 0; i < runs.size(); ++i) {
    hiding += fmt::format("body:has(#r{0}:not(:checked)) g.r{0} {{ display: none }}\n", i);
  }
  return fmt::format(
      R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}{8}
<style>{1}{2}</style></head>
<body><h1>{0}</h1>
{3}{4}{5}{6}{7}</body></html>
)",
      title, kReportStyle, hiding, results(runs, ranking), plots(runs, ranking.unit),
      step_times(runs), samples(runs),
      comparison(runs, "Models", "Field", model_of) +
          comparison(runs, "Settings", "Flag", flags_of),
      kEndOfTitle);
}

fs::path default_report_path() {
  fs::path path = kDefaultReport;
  if (is_regular_file(path) && MappedFile(path).text().find(kEndOfTitle) == std::string::npos) {
    throw Refusal(path.string() + ": is there already, and propane did not write it",
                  {advise("name the page with", Setting::kOutput)});
  }
  return path;
}

void write_report(const fs::path& path, const std::string& page) {
  const std::string extension = extension_of(path);
  const bool is_page = is_regular_file(path) && (extension == ".html" || extension == ".htm");
  if (!path.has_filename() || (exists(path) && !is_page)) {
    throw Refusal(is_directory(path) || !path.has_filename() ? "is a folder" : "is some other file",
                  {advise("give the name of a page, such as report.html")},
                  Remedy{Setting::kOutput, path});
  }
  if (path.has_parent_path()) make_folder(path.parent_path());
  write_file(path, page);
}

}  // namespace propane::monitor
