#include "device/calibration.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <numbers>
#include <numeric>

#include "device/planner.h"
#include "kernels/gemm.h"
#include "quant/rounding.h"
#include "runtime/executable.h"

namespace propane::device {
namespace {

using compiler::View;
using kernels::Matrix;
using quant::input_scales;
using quant::round_row;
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

// The schedule then ends at the last tap, since the logits themselves are not needed.
std::vector<Tap> add_taps(compiler::Schedule& schedule) {
  std::vector<Tap> taps;
  std::vector<compiler::Step> steps;
  size_t needed = 0;
  for (const compiler::Step& step : schedule.steps) {
    const auto* call = std::get_if<compiler::HostCall>(&step.work);
    if (call != nullptr && graph::is<graph::Linear>(call->op) &&
        call->in[1].space == compiler::Space::kWorkingCopy) {
      const View& x = call->in[0];
      const View copy{.index = static_cast<int>(schedule.buffers.size()),
                      .dtype = DType::kF16,
                      .rows = x.rows,
                      .cols = x.cols,
                      .stride = x.cols};
      const auto size_bytes = static_cast<size_t>(round_up(2 * x.rows * x.cols, 64));
      schedule.buffers.push_back({.size_bytes = size_bytes, .offset_bytes = schedule.arena_bytes});
      schedule.arena_bytes += size_bytes;
      steps.push_back({compiler::Copy{x, copy}});
      needed = steps.size();
      taps.push_back({schedule.copies[call->in[1].index].offset, call->in[1].rows, copy});
    }
    steps.push_back(step);
  }
  steps.resize(needed);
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
  Probe(const Tap& tap, const Matrix& inputs, const runtime::WeightStore& weights,
        bool is_classifier)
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
    weights.scan(true, tap.offset, tap.outputs, depth_, [&](int64_t first, std::span<float> rows) {
      raise_peaks(rows, w_peaks_);
      for (int64_t r = round_up(first, every) - first; r < std::ssize(rows) / depth_; r += every)
        std::ranges::copy(rows.subspan(r * depth_, depth_), std::back_inserter(w_));
    });
    outputs_ = std::ssize(w_) / depth_;
    exact_ = product(x_, w_);
    measure_signals();
  }

  void choose(Quantize most, double tolerance, quant::EngineFormat& choice) const {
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
    kernels::gemm(Matrix::of(x, tokens_), Matrix::of(w, outputs_), Matrix::of(y, tokens_),
                  {.transpose_b = true});
    return y;
  }

  // Each token's error is held against this. The part of a result that all tokens share says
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

  // Returns the root mean square over the tokens. With no ranges, only the weights are rounded.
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
  Floats w_peaks_, fitted_peaks_, all_peaks_;  // Each input channel has one.
  std::vector<double> signals_;
};

}  // namespace

std::vector<quant::Calibrated> calibrate(runtime::WeightStore& weights,
                                         std::span<const int32_t> tokens, int64_t seq,
                                         Quantize most, double tolerance) {
  const graph::Model& model = weights.model();
  const compiler::Request request{.goal = compiler::Goal::kLogits,
                                  .rows = std::ssize(tokens) / seq,
                                  .seq = seq,
                                  .frozen_dtype = weights.frozen().dtype};
  compiler::Schedule schedule = compile(model, decide(model, request, {}));
  const int64_t count = schedule.decisions.micro_batch.tokens();
  PROPANE_CHECK(count >= 2, "calibration needs two tokens");
  const std::vector<Tap> taps = add_taps(schedule);
  runtime::Executable executable(std::move(schedule), weights);
  static_cast<void>(executable.run({.tokens = tokens.first(count), .seq = seq}));

  std::vector<quant::Calibrated> choices;
  for (const Tap& tap : taps) {
    const Matrix inputs = executable.workspace().resolve(tap.input);
    auto& [projections, format] = choices.emplace_back();
    std::ranges::copy(
        graph::overlapping(model.frozen(), tap.offset, tap.offset + tap.outputs * inputs.cols),
        std::back_inserter(projections));
    Probe(tap, inputs, weights, projections[0].role == graph::Role::kTokenTable)
        .choose(most, tolerance, format);
    if (format.mode == Quantize::kNone) continue;
    Floats wide(inputs.rows * inputs.cols);
    kernels::convert(inputs, Matrix::of(wide, inputs.rows));
    format.feedback =
        quant::fit_feedback(std::move(wide), inputs.rows, input_scales(format.ranges));
  }
  return choices;
}

}  // namespace propane::device
