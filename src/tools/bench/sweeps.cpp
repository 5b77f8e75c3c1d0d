#include "tools/bench/sweeps.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "engine/ane/driver.h"
#include "text/private_paths.h"
#include "tools/bench/measure.h"
#include "tools/child_sweep.h"

namespace propane::tools::bench {
namespace {

using enum Chain::Op;
using Source = Figure::Source;

Chain square(Chain::Op op, int64_t depth, int64_t channels, int64_t width, int64_t height = 1) {
  return {op, depth, channels, channels, width, height};
}

// The convolutions are maderix/ANE's shapes.
std::vector<Chain> peak_chains(bool /*on_cpu*/) {
  return {square(kConv, 128, 256, 64),    square(kConv, 32, 512, 64),
          square(kConv, 128, 512, 64),    square(kConv, 128, 512, 64, 64),
          square(kMatmul, 32, 512, 2048), square(kMatmul, 16, 1024, 1024),
          square(kMatmul, 4, 2048, 2048)};
}

std::vector<Chain> dispatch_chains(bool /*on_cpu*/) {
  return {square(kConv, 1, 32, 32), square(kConv, 8, 32, 32), square(kConv, 32, 32, 32),
          square(kConv, 1, 256, 64), square(kConv, 1, 512, 64)};
}

// The weights grow, and then the activations. With 64 tokens a CPU would be bound by its
// arithmetic.
std::vector<Chain> sram_chains(bool on_cpu) {
  std::vector<Chain> chains;
  for (const int64_t channels : {256, 512, 1024, 1536, 2048, 3072, 4096, 4608, 6144}) {
    chains.push_back(square(kConv, 1, channels, on_cpu ? 1 : 64));
  }
  for (const int64_t tokens : {512, 1024, 2048, 4096, 8192, 16384}) {
    chains.push_back(square(kConv, 8, 512, tokens));
  }
  return chains;
}

// The chains are the projections of stories110m, and a long contraction.
std::vector<Chain> matmul_chains(bool /*on_cpu*/) {
  constexpr std::pair<int64_t, int64_t> kSizes[] = {
      {768, 768}, {768, 2048}, {2048, 768}, {5376, 768}};
  std::vector<Chain> chains;
  for (const auto& [inputs, outputs] : kSizes) {
    for (const Chain::Op op : {kConv, kMatmul}) {
      for (const bool baked : {true, false})
        chains.push_back({op, 1, inputs, outputs, 256, 1, baked});
    }
  }
  return chains;
}

// These are maderix/ANE's chains, and one that is bound by its weights, as decoding is. The CPU's
// int8 kernels are for decoding and for reading a prompt.
std::vector<Chain> int8_chains(bool on_cpu) {
  const std::vector<Chain> shapes =
      on_cpu ? std::vector{square(kMatmul, 16, 1024, 256), square(kMatmul, 2, 6144, 1)}
             : std::vector{square(kConv, 128, 512, 64, 64), square(kConv, 64, 512, 64, 64),
                           square(kConv, 128, 256, 64, 64), square(kConv, 2, 3072, 64)};
  std::vector<Chain> chains;
  for (Chain chain : shapes) {
    for (const Quantize mode : {Quantize::kNone, Quantize::kW8, Quantize::kW8A8}) {
      chain.quantize = mode;
      if (on_cpu && mode == Quantize::kW8) continue;  // Its one kernel takes both in int8.
      chains.push_back(chain);
    }
  }
  return chains;
}

constexpr Sweep kSweeps[] = {
    {"peak", "Peak arithmetic: deep chains of layers in one call", Sweep::Focus::kArithmetic,
     peak_chains},
    {"dispatch", "The cost of a call: chains with next to no work", Sweep::Focus::kCompiling,
     dispatch_chains},
    {"sram", "The working set: growing weights, then growing activations", Sweep::Focus::kStreaming,
     sram_chains},
    {"matmul", "Matmul against 1x1 convolution, with baked and input weights",
     Sweep::Focus::kArithmetic, matmul_chains},
    {"int8", "Floating point against int8 weights, and int8 activations too",
     Sweep::Focus::kSpeedup, int8_chains},
};

Chain shrunk(Chain chain) {
  if (chain.depth > 1) chain.depth = 2 + chain.depth / 32;
  for (int64_t* size : {&chain.inputs, &chain.outputs, &chain.width, &chain.height}) {
    *size = ceil_div(*size, *size > 64 ? 16 : *size == 64 ? 8 : 1);
  }
  return chain;
}

std::vector<Chain> chains_of(const Sweep& sweep, const Subject& subject, bool small) {
  std::vector<Chain> chains = sweep.chains(subject.kind == device::Backend::kCpu);
  if (small) std::ranges::transform(chains, chains.begin(), shrunk);
  return chains;
}

double tflops(const Chain& chain, double ms) { return chain.flops() / ms / 1e9; }

Row describe(const Chain& chain) {
  const std::string_view op = chain.op == kConv ? "conv" : "matmul";
  Row row{.name = fmt::format("{} {}x{}", op, chain.inputs, chain.outputs)};
  if (chain.depth > 1) row.name = fmt::format("{} x {}", chain.depth, row.name);
  row.name += fmt::format(", {} token{}", chain.tokens(), chain.tokens() == 1 ? "" : "s");
  if (!chain.baked) row.name += ", input weights";
  if (chain.quantize != Quantize::kNone) row.name += fmt::format(", {}", name_of(chain.quantize));
  row.workload = {{"op", op},
                  {"depth", chain.depth},
                  {"inputs", chain.inputs},
                  {"outputs", chain.outputs},
                  {"height", chain.height},
                  {"width", chain.width},
                  {"weights", chain.baked ? "baked" : "input"},
                  {"quantize", name_of(chain.quantize)},
                  {"flops", chain.flops()}};
  return row;
}

// `plain` is the same chain in floating point.
std::vector<Figure> figures_of(Sweep::Focus focus, const Chain& chain, const Measurement& found,
                               const Measurement& plain) {
  using enum Sweep::Focus;
  const auto heading = [](bool shown, const char* text) { return shown ? text : ""; };
  const bool streams = focus == kStreaming, shows_rate = focus != kCompiling;
  std::optional<double> stream_rate;
  if (chain.depth == 1) stream_rate = found.weight_bytes / found.median_ms / 1e6;
  std::vector<Figure> figures = {
      {"best_ms", "", found.best_ms, Source::kClock},
      {"compile_ms", heading(!shows_rate, "compile ms"), found.compile_ms, Source::kClock},
      {"tflops", heading(shows_rate, "TFLOP/s"), tflops(chain, found.median_ms), Source::kClock},
      {"predicted_tflops", heading(focus == kArithmetic, "predicted TFLOP/s"),
       tflops(chain, found.predicted_ms)},
      {"weight_mb", heading(streams, "weights MB"), found.weight_bytes / 1e6},
      {"weight_gb_per_s", heading(streams, "GB/s"), stream_rate, Source::kClock},
      {"error", heading(focus == kSpeedup, "error"), found.error},
      {"runs", "", static_cast<double>(found.runs)},
      {"tokens_run", heading(found.tokens_run != chain.tokens(), "tokens run"),
       static_cast<double>(found.tokens_run)}};
  if (focus != kSpeedup) return figures;
  const auto ratio = [&](double a, double b) {
    return plain.failure.empty() ? std::optional(a / b) : std::nullopt;
  };
  figures.insert(
      figures.begin(),
      {{"speedup", "speed-up", ratio(plain.median_ms, found.median_ms), Source::kClock},
       {"predicted_speedup", "predicted speed-up", ratio(plain.predicted_ms, found.predicted_ms)}});
  return figures;
}

}  // namespace

std::span<const Sweep> sweeps() { return kSweeps; }

Report run_sweep(const Sweep& sweep, const Subject& subject, const SweepOptions& options) {
  const std::vector<Chain> chains = chains_of(sweep, subject, options.small);
  Report report{std::string(sweep.name), std::string(sweep.title), subject};
  report.workload["small"] = options.small;
  const auto arguments = [&](size_t begin, size_t end) {
    std::vector<std::string> words = options.job_arguments;
    words.push_back(fmt::format("{} {}", begin, end));
    return words;
  };
  ChildSweep children{chains.size(), arguments, options.patience};
  bool is_engine_hung = false;
  if (subject.kind == device::Backend::kAne || subject.kind == device::Backend::kStandIn) {
    children.is_hung = &is_engine_hung;
  }
  Measurement plain;
  run_in_children(children, [&](const ChildAnswer& answer) {
    const Chain& chain = chains[report.rows.size()];
    const Measurement found =
        answer.json ? Measurement::parse(*answer.json) : Measurement{.failure = answer.trouble};
    if (chain.quantize == Quantize::kNone) plain = found;
    Row& row = report.rows.emplace_back(describe(chain));
    row.failure = text::without_private_paths(found.failure);
    row.ms = found.median_ms;
    row.predicted_ms = found.predicted_ms;
    row.figures = figures_of(sweep.focus, chain, found, plain);
    options.on_progress(std::ssize(report.rows), std::ssize(chains));
  });
  return report;
}

void run_sweep_job(const Sweep& sweep, const Subject& subject, const SweepOptions& options,
                   const std::string& job) {
  const std::vector<Chain> chains = chains_of(sweep, subject, options.small);
  size_t begin = 0, end = 0;
  std::istringstream(job) >> begin >> end;
  if (begin >= end || end > chains.size()) {
    throw Error("--job: '{}' is no job; bench gives this flag to itself, so leave it out", job);
  }
  for (size_t i = begin; i < end; ++i) {
    answer_parent(measure(chains[i], subject, options.runs).json());
  }
  engine::await_compiler();
}

double measure_peak_tflops(const Subject& subject, bool small) {
  double best = 0;
  for (Chain chain : {square(kConv, 32, 512, 64, 64), square(kMatmul, 4, 2048, 2048)}) {
    if (small) chain = shrunk(chain);
    const Measurement found = measure(chain, subject, std::nullopt);
    if (!found.failure.empty()) throw DeviceError("{}", found.failure);
    best = std::max(best, tflops(chain, found.median_ms));
  }
  return best;
}

}  // namespace propane::tools::bench
