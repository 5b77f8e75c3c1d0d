#include "monitor/history.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace propane::monitor {
namespace {

constexpr double kLargestValue = 1e30;  // Sums and ranges of such values stay finite.
constexpr double kLastStep = 1e15;      // A double holds each one exactly.
constexpr size_t kLongestSample = 1 << 14;

constexpr std::array<std::pair<std::string_view, Series History::*>, 13> kFields = {{
    {"loss", &History::loss},
    {"val_loss", &History::val_loss},
    {"lr", &History::learning_rate},
    {"grad_norm", &History::grad_norm},
    {"loss_scale", &History::loss_scale},
    {"tokens_per_s", &History::tokens_per_s},
    {"step_ms", &History::step_ms},
    {"engine_ms", &History::engine_ms},
    {"host_ms", &History::host_ms},
    {"optimizer_ms", &History::optimizer_ms},
    {"pause_ms", &History::pause_ms},
    {"peak_memory_bytes", &History::peak_memory_bytes},
    {"engine_watts", &History::engine_watts},
}};

// Returns nothing if `read` refuses the JSON.
template <class Read>
auto attempt(const Read& read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<Json> parse(std::string_view line) {
  return attempt([&] { return Json::parse(line, "", ""); });
}

std::optional<double> number_of(const Json& value) {
  if (value.is_null()) return std::nullopt;
  return attempt([&] { return std::clamp(value.number(), -kLargestValue, kLargestValue); });
}

std::optional<std::string> text_of(const Json& value) {
  if (value.is_null()) return std::nullopt;
  return attempt([&] { return value.string().substr(0, kLongestSample); });
}

// All but the last are every `sample_stride`th, and the stride doubles as they fill up.
void add_sample(History& history, History::StepSample sample) {
  std::vector<History::StepSample>& kept = history.samples;
  if (!kept.empty() && (history.samples_seen - 1) % history.sample_stride != 0) kept.pop_back();
  if (kept.size() == History::kMaxSamples) {
    for (size_t i = 1; i < kept.size() / 2; ++i) kept[i] = std::move(kept[2 * i]);
    kept.resize(kept.size() / 2);
    history.sample_stride *= 2;
  }
  kept.push_back(std::move(sample));
  ++history.samples_seen;
}

double total(const Series& series) {
  const Series::Stretch whole = series.whole();
  return whole.mean * static_cast<double>(whole.count);
}

}  // namespace

void History::add_line(std::string_view line) {
  if (line.find_first_not_of(" \t\r\n") == std::string_view::npos) return;
  const bool is_first = empty();
  ++lines;
  const std::optional<Json> json = parse(line);
  const double number = json ? number_of((*json)["step"]).value_or(-1) : -1;
  if (number < static_cast<double>(step) || number > kLastStep || number != std::floor(number)) {
    if (bad_lines++ == 0) first_bad_line = lines;
    return;
  }
  step = static_cast<int64_t>(number);
  if (is_first) first_step = step;
  if (const auto initial = number_of((*json)["initial_val_loss"]); initial && step == 1) {
    first_step = 0;
    val_loss.add(0, *initial);
  }

  for (const auto& [name, series] : kFields) {
    const Json field = (*json)[name];
    const std::optional<double> value = number_of(field);
    if (value) (this->*series).add(step, *value);
    if (series != &History::loss || field.is_absent()) continue;
    last_loss_lost = !value;
    lost_losses += last_loss_lost ? 1 : 0;
  }
  overflows += number_of((*json)["overflows"]).value_or(0);
  if (std::optional<std::string> text = text_of((*json)["sample"])) {
    add_sample(*this, {{text_of((*json)["prompt"]).value_or(""), std::move(*text)}, step});
  }
}

std::optional<double> History::seconds_spent() const {
  if (step_ms.empty()) return std::nullopt;
  return (total(step_ms) + total(pause_ms)) / 1000;
}

std::optional<double> History::seconds_left(int64_t steps) const {
  if (step_ms.empty() || steps < step) return std::nullopt;
  return static_cast<double>(steps - step) * (step_ms.recent() + pause_ms.whole().mean) / 1000;
}

bool is_whole_line(std::string_view line) { return parse(line).has_value(); }

}  // namespace propane::monitor
