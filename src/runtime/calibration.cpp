#include "runtime/calibration.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "compiler/pipeline.h"
#include "kernels/convert.h"
#include "kernels/gemm.h"
#include "runtime/executor.h"
#include "quant/rounding.h"
#include "runtime/updater.h"

namespace propane::runtime {
namespace {

using compiler::Calibrated;
using compiler::View;
using kernels::Matrix;
using Floats = std::vector<float>;

constexpr int64_t kSampledOutputs = 256;
// How much of the channels' unevenness moves from the activations into the weights: the alpha of
// SmoothQuant (Xiao et al., 2022).
constexpr float kSmoothings[] = {0.25F, 0.5F, 0.75F};

// A frozen projection, and where a copy of its input is left.
struct Tap {
  int64_t offset, outputs;
  View input;
};

std::vector<Tap> add_taps(compiler::Schedule& schedule) {
  std::vector<Tap> taps;
  std::vector<compiler::Step> steps;
  for (const compiler::Step& step : schedule.steps) {
    const auto* call = std::get_if<compiler::HostCall>(&step);
    if (call != nullptr && graph::is<graph::Linear>(call->op) &&
        call->in[1].space == compiler::Space::kFrozen) {
      const View& x = call->in[0];
      const View copy{.index = static_cast<int>(schedule.buffers.size()),
                      .dtype = DType::kF16,
                      .rows = x.rows,
                      .cols = x.cols,
                      .stride = x.cols};
      schedule.buffers.push_back(
          {static_cast<size_t>(round_up(2 * x.rows * x.cols, 64)), schedule.arena_bytes});
      schedule.arena_bytes += schedule.buffers.back().size_bytes;
      steps.emplace_back(compiler::Copy{x, copy});
      const auto mirror = std::ranges::find(schedule.mirrors, call->in[1], &compiler::Mirror::to);
      PROPANE_CHECK(mirror != schedule.mirrors.end(), "a frozen weight has no mirror");
      taps.push_back({mirror->offset, mirror->to.rows, copy});
    }
    steps.push_back(step);
  }
  schedule.steps = std::move(steps);
  return taps;
}

void raise_peaks(std::span<const float> rows, Floats& peaks) {
  for (size_t at = 0; at < rows.size(); at += peaks.size()) {
    for (size_t c = 0; c < peaks.size(); ++c) peaks[c] = std::max(peaks[c], std::abs(rows[at + c]));
  }
}

// One projection's inputs, and a sample of its output channels. Ranges are fitted to the first half
// of the tokens and errors measured on the second, as on text unseen.
class Probe {
 public:
  Probe(const Tap& tap, const Matrix& inputs, const FrozenSource& frozen, bool is_classifier)
      : depth_(inputs.cols),
        tokens_(inputs.rows / 2),
        is_classifier_(is_classifier),
        x_(tokens_ * depth_),
        w_peaks_(depth_),
        fitted_peaks_(depth_) {
    kernels::convert(inputs.row_range(0, tokens_), Matrix::of(x_, tokens_));
    raise_peaks(x_, fitted_peaks_);
    kernels::convert(inputs.row_range(tokens_, tokens_), Matrix::of(x_, tokens_));
    all_peaks_ = fitted_peaks_;
    raise_peaks(x_, all_peaks_);

    const int64_t every = ceil_div(tap.outputs, kSampledOutputs);
    frozen.scan(tap.offset, tap.outputs, depth_, [&](int64_t first, std::span<float> rows) {
      raise_peaks(rows, w_peaks_);
      for (int64_t r = round_up(first, every) - first; r < std::ssize(rows) / depth_; r += every)
        std::ranges::copy(rows.subspan(r * depth_, depth_), std::back_inserter(w_));
    });
    outputs_ = std::ssize(w_) / depth_;
    exact_ = product(x_, w_);
    measure_signals();
  }

  void choose(Quantize most, double tolerance, Calibrated& choice) const {
    if (most == Quantize::kW8A8) {
      double least = std::numeric_limits<double>::infinity();
      float best = 0;
      for (const float smoothing : kSmoothings) {
        const double found = error_with(ranges(fitted_peaks_, smoothing));
        if (found < least) best = smoothing;
        least = std::min(least, found);
      }
      // The weights and the activations each have that allowance.
      if (least < tolerance * std::numbers::sqrt2) {
        choice.mode = Quantize::kW8A8;
        choice.ranges = ranges(all_peaks_, best);
        return;
      }
    }
    if (error_with({}) < tolerance) choice.mode = Quantize::kW8;
  }

 private:
  [[nodiscard]] Floats product(Floats x, Floats w) const {
    Floats y(tokens_ * outputs_);
    kernels::Gemm(Matrix::of(x, tokens_), Matrix::of(w, outputs_), Matrix::of(y, tokens_),
                  {.transpose_b = true})
        .run(x.data(), w.data(), y.data());
    return y;
  }

  // What each token's error is held against. The part of a result that all tokens share says
  // nothing, and a median leaves it out whatever a few outliers do. Logits count as they are.
  void measure_signals() {
    signals_.assign(tokens_, is_classifier_ ? static_cast<double>(outputs_) : 1e-30);
    Floats column(tokens_);
    for (int64_t r = 0; !is_classifier_ && r < outputs_; ++r) {
      for (int64_t t = 0; t < tokens_; ++t) {
        const float y = exact_[t * outputs_ + r];
        column[t] = std::isnan(y) ? 0 : y;
      }
      std::ranges::nth_element(column, column.begin() + tokens_ / 2);
      for (int64_t t = 0; t < tokens_; ++t)
        signals_[t] += std::pow(exact_[t * outputs_ + r] - column[tokens_ / 2], 2);
    }
  }

  [[nodiscard]] Floats ranges(const Floats& peaks, float smoothing) const {
    // A channel that the sample hardly touched may still matter elsewhere.
    const auto floor_of = [&](const Floats& all) {
      return std::accumulate(all.begin(), all.end(), 1e-12F) / static_cast<float>(4 * depth_);
    };
    const float x_floor = floor_of(peaks), w_floor = floor_of(w_peaks_);
    Floats made(depth_);
    float reach = 1e-12F;
    for (int64_t c = 0; c < depth_; ++c) {
      made[c] = std::pow(std::max(peaks[c], x_floor), smoothing) *
                std::pow(std::max(w_peaks_[c], w_floor), smoothing - 1);
      reach = std::max(reach, peaks[c] / made[c]);
    }
    for (float& range : made) range *= reach;
    return made;
  }

  // The root mean square over the tokens. With no ranges, only the weights are rounded.
  [[nodiscard]] double error_with(const Floats& ranges) const {
    Floats x = x_, w = w_;
    const Floats scales = input_scales(ranges);
    for (int64_t t = 0; !scales.empty() && t < tokens_; ++t) {
      const std::span<float> token = std::span(x).subspan(t * depth_, depth_);
      for (int64_t c = 0; c < depth_; ++c) token[c] *= scales[c];
      const float step = round_row(token, {});
      for (float& value : token) value *= step;
    }
    for (int64_t r = 0; r < outputs_; ++r) {
      const std::span<float> row = std::span(w).subspan(r * depth_, depth_);
      const float step = round_row(row, scales);
      for (float& value : row) value *= step;
    }
    const Floats y = product(std::move(x), std::move(w));
    double total = 0;
    for (int64_t t = 0; t < tokens_; ++t) {
      double sum = 0, squares = 0;
      for (int64_t i = t * outputs_; i < (t + 1) * outputs_; ++i) {
        const double off = y[i] - exact_[i];
        sum += off;
        squares += off * off;
      }
      // A softmax ignores what is added to every logit.
      if (is_classifier_) squares = std::abs(squares - sum * sum / static_cast<double>(outputs_));
      total += squares / signals_[t];
    }
    return std::sqrt(total / static_cast<double>(tokens_));
  }

  int64_t depth_, tokens_, outputs_ = 0;
  bool is_classifier_;
  Floats x_, w_, exact_;                       // A row for each token, output and token.
  Floats w_peaks_, fitted_peaks_, all_peaks_;  // For each input channel.
  std::vector<double> signals_;
};

}  // namespace

std::vector<Calibrated> calibrate(const graph::Model& model, const TensorSet& weights,
                                  const ReadFrozen& read, std::span<const int32_t> tokens,
                                  int64_t seq, Quantize most, double tolerance,
                                  DType frozen_dtype) {
  compiler::Schedule schedule = compiler::compile(model, {.goal = compiler::Goal::kLogits,
                                                          .rows = std::ssize(tokens) / seq,
                                                          .seq = seq,
                                                          .frozen_dtype = frozen_dtype});
  PROPANE_CHECK(schedule.pass.tokens() >= 2, "calibration needs two tokens");
  const std::vector<Tap> taps = add_taps(schedule);
  if (taps.empty()) return {};
  // The logits themselves are not needed.
  const auto last_tap = std::ranges::find_if(schedule.steps, [&](const compiler::Step& step) {
    const auto* copy = std::get_if<compiler::Copy>(&step);
    return copy != nullptr && copy->to == taps.back().input;
  });

  const Workspace workspace(schedule, weights.all(), nullptr);
  Updater updater(model.parameters(), schedule, workspace);
  updater.load_frozen(model.frozen(), read);
  updater.refresh();
  std::ranges::copy(tokens.first(schedule.pass.tokens()), workspace.token_ids().begin());
  Executor(schedule, workspace, nullptr).run(last_tap - schedule.steps.begin() + 1, {});

  const FrozenSource frozen{&model.frozen(), read};
  std::vector<Calibrated> choices;
  for (const Tap& tap : taps) {
    const Matrix inputs = workspace.resolve(tap.input);
    Calibrated& choice = choices.emplace_back(Calibrated{tap.offset, tap.outputs, inputs.cols});
    Probe(tap, inputs, frozen, &tap == &taps.back()).choose(most, tolerance, choice);
    if (choice.mode == Quantize::kNone) continue;
    Floats wide(inputs.rows * inputs.cols);
    kernels::convert(inputs, Matrix::of(wide, inputs.rows));
    choice.steering = fit_steering(std::move(wide), inputs.rows, input_scales(choice.ranges));
  }
  return choices;
}

}  // namespace propane::runtime
