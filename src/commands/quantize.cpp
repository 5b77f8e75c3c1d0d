#include "commands/quantize.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text_input.h"
#include "data/corpus.h"
#include "data/token_file.h"
#include "generate/sampler.h"
#include "runtime/calibration.h"
#include "runtime/decoder.h"

namespace propane::commands {
namespace {

using compiler::Calibrated;

constexpr int64_t kRowTokens = 128;
constexpr int64_t kWrittenRows = 4;
constexpr int64_t kMostRows = 8;
constexpr int64_t kFewestTokens = 64;

int64_t longest_row(const graph::Model& model) {
  for (const graph::Node& node : model.blocks().front().graph.nodes()) {
    if (const auto* learned = std::get_if<graph::Positions>(&node.op))
      return std::min(learned->count, kRowTokens);
  }
  return kRowTokens;
}

// Each row goes on from a random token. The seeds are fixed, so a model always gets the same
// widths.
std::vector<int32_t> write_rows(const graph::Model& model, const runtime::TensorSet& weights,
                                const Frozen& frozen, int64_t seq) {
  runtime::DecoderOptions options{.capacity = seq};
  options.compiler.frozen_dtype = frozen.dtype;
  runtime::Decoder decoder(model, weights, options, frozen.read);
  const graph::Graph& head = model.blocks().back().graph;
  generate::Sampler sampler(1, 0);
  Rng rng(0);
  std::vector<int32_t> tokens;
  while (std::ssize(tokens) < kWrittenRows * seq) {
    decoder.reset();
    tokens.push_back(static_cast<int32_t>(rng.below(head.shape(head.result).cols())));
    while (std::ssize(tokens) % seq != 0)
      tokens.push_back(sampler.pick(decoder.feed(std::span(tokens).last(1))));
  }
  return tokens;
}

// An even number of rows, spread over the whole text.
std::vector<int32_t> pick_rows(std::span<const int32_t> tokens, int64_t seq) {
  const int64_t rows = std::min(std::ssize(tokens) / seq / 2 * 2, kMostRows);
  std::vector<int32_t> picked;
  for (int64_t row = 0; row < rows; ++row)
    std::ranges::copy(tokens.subspan(std::ssize(tokens) / rows * row, seq),
                      std::back_inserter(picked));
  return picked;
}

// "mlp.c_proj in layers 1, 2; the classifier"
std::string list_names(const graph::Model& model, const std::vector<Calibrated>& all,
                       Quantize mode) {
  std::map<std::string, std::vector<size_t>> layers_of;
  for (size_t call = 1; call + 1 < model.calls().size(); ++call) {
    const graph::Call& layer = model.calls()[call];
    for (size_t i = 0; i < layer.weights.size(); ++i) {
      const graph::Weight& weight = layer.weights[i];
      if (weight.frozen && std::ranges::any_of(all, [&](const Calibrated& c) {
            return c.mode == mode && c.holds(weight.offset);
          })) {
        const std::string& name = model.blocks()[layer.block].parameters[i].name;
        layers_of[name.substr(0, name.rfind('.'))].push_back(call - 1);
      }
    }
  }
  std::vector<std::string> parts;
  parts.reserve(layers_of.size() + 1);
  for (const auto& [name, layers] : layers_of) {
    parts.push_back(fmt::format("{} in layer{} {}", name, layers.size() == 1 ? "" : "s",
                                fmt::join(layers, ", ")));
  }
  if (!all.empty() && all.back().mode == mode) parts.emplace_back("the classifier");
  return fmt::format("{}", fmt::join(parts, "; "));
}

void warn_of_chip(const target::Chip& chip, Quantize mode, const Notify& notify) {
  if (!chip.streams_int8) {
    notify(
        fmt::format("--quantize {}: {} widens int8 weights as it loads them, so they will be no "
                    "faster than fp16; that takes m2 or later",
                    name_of(mode), chip.name));
  }
  if (mode == Quantize::kW8A8 && !chip.doubles_int8) {
    notify(
        fmt::format("--quantize w8a8: {} multiplies int8 no faster than fp16, which takes m4 or "
                    "later; w8 is more accurate",
                    chip.name));
  }
}

}  // namespace

void check_int8_flags(Quantize mode, const std::filesystem::path& calibration, bool bake) {
  if (mode == Quantize::kNone && !calibration.empty())
    throw Error("--calibration: has no effect without --quantize; add --quantize w8 or w8a8");
  if (mode != Quantize::kNone && !bake)
    throw Error(
        "--no-bake: the engine takes int8 weights only baked in; leave out that or --quantize");
}

std::vector<int32_t> read_calibration(const std::filesystem::path& file,
                                      const std::function<const text::Tokenizer&()>& tokenizer,
                                      const ModelSource& source) {
  if (file.empty()) return {};
  const data::Tokens tokens = extension_of(file) == ".bin"
                                  ? data::read_token_file(file, source.config.vocab_size)
                                  : data::Tokens(tokenizer().encode(read_text(file)));
  if (tokens.size() < kFewestTokens) {
    throw Error("--calibration {}: has {} tokens; give at least {}, and {} if you can",
                file.string(), tokens.size(), kFewestTokens, kMostRows * kRowTokens);
  }
  // Only a little of a large file is used.
  const int64_t pieces = tokens.size() > kMostRows * kRowTokens ? kMostRows : 1;
  std::vector<int32_t> ids(std::min(tokens.size(), kMostRows * kRowTokens));
  const int64_t each = std::ssize(ids) / pieces;
  for (int64_t i = 0; i < pieces; ++i)
    tokens.copy(tokens.size() / pieces * i, std::span(ids).subspan(i * each, each));
  data::check_vocabulary({file.string(), tokens}, source.config.vocab_size);
  return ids;
}

std::vector<Calibrated> calibrate_for_engine(const graph::Model& model,
                                             const runtime::TensorSet& weights,
                                             const Frozen& frozen, std::span<const int32_t> tokens,
                                             const compiler::Options& options,
                                             const Notify& notify) {
  const Quantize mode = options.baking.quantize;
  warn_of_chip(*options.chip, mode, notify);
  notify(fmt::format("calibrating int8 on the CPU, with {}",
                     tokens.empty() ? "text that the model writes" : "the text of --calibration"));
  int64_t seq = longest_row(model);
  if (!tokens.empty()) seq = std::min<int64_t>(seq, std::ssize(tokens) / 2);
  const std::vector<int32_t> rows =
      tokens.empty() ? write_rows(model, weights, frozen, seq) : pick_rows(tokens, seq);
  std::vector<Calibrated> all = runtime::calibrate(model, weights, frozen.read, rows, seq, mode,
                                                   runtime::kInt8Tolerance, frozen.dtype);
  const std::string wide = list_names(model, all, Quantize::kNone);
  // The other plans leave the classifier to the host.
  if (options.plan != compiler::Plan::kFused && !all.empty()) all.back().mode = Quantize::kNone;

  const Int8Share share = int8_share(all);
  std::string activations;
  if (mode == Quantize::kW8A8)
    activations = fmt::format(", and {:.0f}% of their inputs", 100 * share.activations);
  notify(fmt::format("int8 holds {:.0f}% of the projections' weights{}", 100 * share.weights,
                     activations));
  if (!wide.empty()) notify("kept in fp16, for their outliers: " + wide);
  if (const std::string names = list_names(model, all, Quantize::kW8);
      mode == Quantize::kW8A8 && !names.empty()) {
    notify("inputs kept in fp16, for their outliers: " + names);
  }
  return all;
}

Int8Share int8_share(const std::vector<Calibrated>& calibration) {
  Int8Share all, narrow;
  for (const Calibrated& c : calibration) {
    const auto inputs = static_cast<double>(c.inputs);
    all.weights += inputs * static_cast<double>(c.outputs);
    all.activations += inputs;
    if (c.mode != Quantize::kNone) narrow.weights += inputs * static_cast<double>(c.outputs);
    if (c.mode == Quantize::kW8A8) narrow.activations += inputs;
  }
  if (calibration.empty()) return {};
  return {narrow.weights / all.weights, narrow.activations / all.activations};
}

}  // namespace propane::commands
