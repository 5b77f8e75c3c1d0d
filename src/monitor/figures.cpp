#include "monitor/figures.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace propane::monitor {
namespace {

// Returns the finest round values of which there are at most `most`.
std::vector<double> log_ticks(double low, double high, int most) {
  const std::vector<std::vector<double>> ladders = {
      {1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8}, {1, 1.5, 2, 3, 5, 7}, {1, 2, 5}, {1, 3}, {1}};
  for (int attempt = 0;; ++attempt) {
    const int last = static_cast<int>(ladders.size()) - 1;
    const int stride = 1 + std::max(attempt - last, 0);  // It counts decades.
    std::vector<double> values;
    for (int power = std::floor(std::log10(low)); std::pow(10, power) <= high; power += stride) {
      for (const double digits : ladders[std::min(attempt, last)]) {
        const double value = digits * std::pow(10, power);
        if (value >= low && value <= high) values.push_back(value);
      }
    }
    if (std::ssize(values) <= most) return values;
  }
}

}  // namespace

std::string loss_text(double loss) {
  const double size = std::abs(loss);
  if (size >= 1000 || (size > 0 && size < 0.01)) return fmt::format("{:.3g}", loss);
  return fmt::format("{:.3f}", loss);
}

std::string short_text(double value) {
  const double size = std::abs(value);
  if (size < 1e3 || size >= 1e12) return fmt::format("{:.{}g}", value, size < 1 ? 3 : 4);
  if (size < 1e6) return fmt::format("{:.4g}k", value / 1e3);
  return size < 1e9 ? fmt::format("{:.4g}M", value / 1e6) : fmt::format("{:.4g}G", value / 1e9);
}

std::string count_text(double count) {
  if (count < 100 || count >= 1e15) return short_text(count);
  std::string digits = fmt::format("{:.0f}", count);
  for (int64_t i = std::ssize(digits) - 3; i > 0; i -= 3) digits.insert(i, 1, ',');
  return digits;
}

std::string bytes_text(double bytes) {
  return bytes < 999.5e6 ? fmt::format("{:.3g} MB", bytes / 1e6)
                         : fmt::format("{:.3g} GB", bytes / 1e9);
}

std::string ms_text(double ms) {
  if (ms >= 1e5) return duration_text(ms / 1000);
  return ms < 1000 ? fmt::format("{:.1f} ms", std::max(ms, 0.0))
                   : fmt::format("{:.2f} s", ms / 1e3);
}

std::string duration_text(double seconds) {
  const auto whole = static_cast<int64_t>(std::clamp(seconds + 0.5, 0.0, 1e12));
  if (whole >= 86400) return fmt::format("{}d{:02}h", whole / 86400, whole / 3600 % 24);
  if (whole >= 3600) return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
  return whole >= 60 ? fmt::format("{}m{:02}s", whole / 60, whole % 60) : fmt::format("{}s", whole);
}

std::vector<StepPart> parts_of_a_step(const RunView& run) {
  const History& h = run.history;
  std::vector<StepPart> parts;
  const auto add = [&](StepPart::Kind kind, std::string_view name, const Series& series) {
    // A run may have been resumed on another device.
    if (series.empty() || series.last().step != h.step_ms.last().step) return;
    parts.push_back({kind, name, std::max(series.recent(), 0.0)});
  };
  const std::string& device = run.info.device;
  add(StepPart::kEngine,
      device == "ane"        ? "engine"
      : device == "emu"      ? "emulator"
      : device == "stand-in" ? "stand-in"
                             : "ane or emu",
      h.engine_ms);
  add(StepPart::kHost, "host", h.host_ms);
  add(StepPart::kOptimizer, "optimizer", h.optimizer_ms);
  return parts;
}

Scale::Scale(double low, double high, bool may_be_log)
    : is_log_(may_be_log && low > 1e-30 && high > 2 * low), low_(low), high_(high) {
  if (high - low > 1e-30 + 1e-9 * std::abs(high)) return;
  const double margin = std::abs(high) > 1e-20 ? std::abs(high) / 10 : 1;
  is_log_ = false;
  low_ = low >= 0 ? std::max(low - margin, 0.0) : low - margin;
  high_ = high + margin;
}

double Scale::position(double value) const {
  value = std::clamp(value, low_, high_);
  return is_log_ ? std::log(value / low_) / std::log(high_ / low_)
                 : (value - low_) / (high_ - low_);
}

std::vector<double> Scale::ticks(int count) const {
  if (is_log_) return log_ticks(low_, high_, count + 1);
  const double rough = (high_ - low_) / count;
  const double decade = std::pow(10, std::floor(std::log10(rough)));
  const double digit = rough / decade;
  const double step = decade * (digit < 1.5 ? 1 : digit < 3.5 ? 2 : digit < 7.5 ? 5 : 10);
  std::vector<double> values;
  const double first = std::ceil(low_ / step);
  for (int i = 0; (first + i) * step <= high_ + step * 1e-6; ++i) {
    values.push_back((first + i) * step);
  }
  return values;
}

}  // namespace propane::monitor
