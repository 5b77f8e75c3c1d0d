#include "tools/bench/generate.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/error.h"
#include "base/rng.h"
#include "compiler/pipeline.h"
#include "compiler/summary.h"
#include "runtime/cached_passes.h"
#include "runtime/decoder_plan.h"
#include "runtime/session.h"
#include "text/private_paths.h"

namespace propane::tools::bench {
namespace {

using runtime::Side;

// How far a token's loss is from `want`, in standard deviations of the logits: about 1 for logits
// that have nothing to do with the model's.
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

double tolerance_of(const compiler::Options& options, runtime::Sides sides) {
  if (options.baking.quantize != Quantize::kNone) return 0.25;
  if (sides != runtime::Sides{} || options.precision == Precision::kBF16) return 0.1;
  return options.precision == Precision::kInt16 ? 0.01 : 1e-3;
}

// Of the engine's calls alone. Empty if the chip would refuse the model.
std::optional<double> predict_decode_ms(const graph::Model& model, compiler::Options options,
                                        int64_t capacity) {
  options.baking.on = true;
  try {
    const compiler::Options pass = runtime::options_for_pass(
        runtime::plan_engine_side(model, {capacity, {Side::kEngine, Side::kEngine}, options}),
        runtime::kDecodeLength);
    return compiler::predict_ms(compiler::compile(model, pass), *options.chip);
  } catch (const Error&) {
    return std::nullopt;
  }
}

Row row_of(const char* name, int64_t tokens, const std::vector<double>& ms, bool host_only) {
  Row row{.name = name, .ms = median(ms), .host_only = host_only};
  row.figures = {{"tokens_per_s", "tokens/s", 1000 * static_cast<double>(tokens) / *row.ms,
                  host_only ? Figure::Source::kHostClock : Figure::Source::kClock}};
  row.workload["tokens"] = tokens;
  return row;
}

}  // namespace

GenerateBench::GenerateBench(const graph::Model& model, int64_t vocabulary, DType frozen_dtype,
                             const runtime::ReadFrozen& read_frozen, int64_t prompt_tokens,
                             int64_t new_tokens)
    : model_(model), prompt_tokens_(prompt_tokens), tokens_(prompt_tokens + new_tokens + 1) {
  Rng rng(0);
  for (int32_t& id : tokens_) id = static_cast<int32_t>(rng.below(vocabulary));
  const int64_t seq = prompt_tokens + new_tokens;
  runtime::TensorSet none(model.parameters());
  runtime::Session session(
      model, none, {.goal = compiler::Goal::kLoss, .seq = seq, .frozen_dtype = frozen_dtype},
      nullptr, read_frozen);
  session.evaluate({std::span(tokens_).first(seq), std::span(tokens_).last(seq)});
  losses_.assign(session.token_losses().begin(), session.token_losses().end());
}

GenerateBench::Pass GenerateBench::run_once(runtime::Decoder& decoder) const {
  using Clock = std::chrono::steady_clock;
  const int64_t steps = std::ssize(losses_) - prompt_tokens_;
  Pass pass;
  decoder.reset();
  for (int64_t end = prompt_tokens_; end <= std::ssize(losses_); ++end) {
    const Clock::time_point start = Clock::now();
    const std::span<const float> logits =
        decoder.feed(std::span(tokens_).first(end).subspan(decoder.position()));
    (end == prompt_tokens_ ? pass.prefill_ms : pass.decode_ms) +=
        std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    pass.error += std::pow(error_of(logits, tokens_[end], losses_[end - 1]), 2);
  }
  pass.decode_ms /= static_cast<double>(steps);
  pass.error = std::sqrt(pass.error / static_cast<double>(steps + 1));
  return pass;
}

Report GenerateBench::run(runtime::Decoder& decoder, const compiler::Options& options,
                          const Subject& subject, std::optional<int64_t> runs) const {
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
      const Pass pass = run_once(decoder);
      if (const double most = tolerance_of(options, decoder.sides()); !(pass.error <= most)) {
        return fail(fmt::format("its logits are off by {:.2g} of their spread, and {} is allowed",
                                pass.error, most));
      }
      error = std::max(error, pass.error);
      if (i < 0) continue;
      prefill_ms.push_back(pass.prefill_ms);
      decode_ms.push_back(pass.decode_ms);
    }
  } catch (const DeviceError& failure) {
    return fail(text::without_private_paths(failure.what()));
  }

  const runtime::Sides sides = decoder.sides();
  // The prompt's last token is decoded.
  report.rows = {row_of("prefill", prompt_tokens_, prefill_ms, sides == runtime::Sides{}),
                 row_of("decode", 1, decode_ms, sides.decode == Side::kHost)};
  report.rows[1].predicted_ms = predict_decode_ms(model_, options, decoder.capacity());
  report.figures = {{"error", "error, in spreads of the logits", error}};
  report.workload["runs"] = decode_ms.size();
  return report;
}

}  // namespace propane::tools::bench
