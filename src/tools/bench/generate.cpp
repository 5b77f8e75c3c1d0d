#include "tools/bench/generate.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "device/prediction.h"
#include "text/private_paths.h"
#include "tools/stopwatch.h"

namespace propane::tools::bench {
namespace {

using generate::Side;

// Returns how far a token's loss is from `want`, in standard deviations of the logits: about 1 for
// logits that have nothing to do with the model's.
double error_of(std::span<const float> logits, int32_t target, double want) {
  const float most = *std::ranges::max_element(logits);
  double total = 0, sum = 0, squares = 0;
  for (const float logit : logits) {
    const float x = logit - most;
    total += std::exp(x);
    sum += x;
    squares += double{x} * x;
  }
  const auto count = static_cast<double>(logits.size());
  const double spread = std::sqrt(squares / count - sum * sum / (count * count));
  return (std::log(total) + most - logits[target] - want) / spread;
}

double tolerance_of(const compiler::Request& options, generate::Sides sides) {
  if (options.int8.mode != Quantize::kNone) return 0.25;
  if (sides != generate::Sides{} || options.precision == Precision::kBF16) return 0.1;
  return options.precision == Precision::kInt16 ? 0.01 : 1e-3;
}

// It includes the host's share, and is empty if the chip would refuse the model.
std::optional<double> predict_decode_ms(const graph::Model& model,
                                        const generate::DecoderOptions& options) {
  const int64_t executables =
      generate::engine_executables({Side::kEngine, Side::kEngine}, options.capacity);
  const device::GenerationPlan plan =
      device::plan_generation(model, options.request, {options.target.chip}, executables, false);
  if (plan.engine_refusal) return std::nullopt;
  return device::predict(model, compile(model, plan.engine)).micro_batch_ms;
}

Row row_of(const char* name, int64_t tokens, const std::vector<double>& ms, bool host_only) {
  Row row{.name = name, .ms = median(ms), .host_only = host_only};
  row.figures = {{"tokens_per_s", "tokens/s", 1000 * static_cast<double>(tokens) / *row.ms,
                  host_only ? Figure::Source::kHostClock : Figure::Source::kClock}};
  row.workload["tokens"] = tokens;
  return row;
}

}  // namespace

GenerateBench::GenerateBench(runtime::WeightStore& weights, int64_t prompt_tokens,
                             int64_t new_tokens, int64_t sequences)
    : model_(weights.model()),
      prompt_tokens_(prompt_tokens),
      check_(weights, {.goal = compiler::Goal::kLoss},
             device::Sample::random(model_.vocabulary(), sequences, prompt_tokens + new_tokens),
             {}) {}

GenerateBench::Timing GenerateBench::run_once(generate::Decoder& decoder) const {
  const device::Sample& sample = check_.sample();
  const int64_t steps = sample.seq - prompt_tokens_;
  Timing timing;
  std::vector<generate::Decoder::Token> batch(decoder.sequences());
  for (int row = 0; row < decoder.sequences(); ++row) decoder.reset(row);
  for (int64_t last = prompt_tokens_ - 1; last < sample.seq; ++last) {
    (last < prompt_tokens_ ? timing.prefill_ms : timing.decode_ms) += ms_of([&] {
      for (int row = 0; row < decoder.sequences(); ++row) {
        const auto earlier = std::span(sample.tokens).subspan(row * sample.seq, last);
        while (decoder.position(row) < last)
          decoder.prefill(earlier.subspan(decoder.position(row)), row);
        batch[row] = {row, sample.tokens[row * sample.seq + last]};
      }
      decoder.decode(batch);
    });
    for (int row = 0; row < decoder.sequences(); ++row) {
      const int64_t at = row * sample.seq + last;
      timing.error +=
          std::pow(error_of(decoder.logits(row), sample.targets[at], check_.losses()[at]), 2);
    }
  }
  timing.decode_ms /= static_cast<double>(steps);
  timing.error = std::sqrt(timing.error / static_cast<double>((steps + 1) * decoder.sequences()));
  return timing;
}

Report GenerateBench::run(generate::Decoder& decoder, const Subject& subject,
                          std::optional<int64_t> runs) const {
  Report report{.name = "generate", .subject = subject};
  const auto fail = [&](const std::string& why) {
    report.rows = {{.name = "prefill", .failure = why}, {.name = "decode", .failure = why}};
    return report;
  };
  const bool emulated = subject.is_emulated();
  std::vector<double> prefill_ms, decode_ms;
  double error = 0;
  try {
    decoder.prepare(prompt_tokens_);
    // A first run, untimed, touches all the memory.
    for (int64_t i = emulated ? 0 : -1; i < runs.value_or(emulated ? 1 : 5); ++i) {
      const Timing timing = run_once(decoder);
      if (const double most = tolerance_of(decoder.options().request, decoder.sides());
          !(timing.error <= most)) {
        return fail(fmt::format("its logits are off by {:.2g} of their spread, and {} is allowed",
                                timing.error, most));
      }
      error = std::max(error, timing.error);
      if (i < 0) continue;
      prefill_ms.push_back(timing.prefill_ms);
      decode_ms.push_back(timing.decode_ms);
    }
  } catch (const DeviceError& failure) {
    return fail(text::without_private_paths(failure.what()));
  }

  const generate::Sides sides = decoder.sides();
  // The prompt's last token is decoded.
  report.rows = {row_of("prefill", decoder.sequences() * prompt_tokens_, prefill_ms,
                        sides == generate::Sides{}),
                 row_of("decode", decoder.sequences(), decode_ms, sides.decode == Side::kHost)};
  report.rows[1].predicted_ms = predict_decode_ms(model_, decoder.options());
  report.figures = {{"error", "error, in spreads of the logits", error}};
  report.workload["runs"] = decode_ms.size();
  return report;
}

}  // namespace propane::tools::bench
