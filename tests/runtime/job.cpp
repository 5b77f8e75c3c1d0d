#include "runtime/job.h"

#include <algorithm>
#include <cmath>

#include "base/rng.h"
#include "model/decoder.h"

namespace propane::runtime {

using graph::Scope;
using graph::Value;

model::Config awkward_config() {
  return {.architecture = model::Architecture::kQwen3,
          .vocab_size = 101,
          .dim = 72,
          .hidden = 100,
          .layers = 2,
          .heads = 9,
          .kv_heads = 3,
          .head_dim = 12};
}

model::Config awkward_gpt2() {
  model::Config config = awkward_config();
  config.architecture = model::Architecture::kGpt2;
  config.kv_heads = config.heads;
  config.head_dim = config.dim / config.heads;
  config.max_positions = 40;  // Fewer than the engine pads to.
  return config;
}

model::Lora lora_on_all(const model::Config& config) {
  return {3, 1.5, model::projection_names(config)};
}

Value linear(const Scope& scope, Value x, int64_t outputs) {
  return emit(graph::Linear{}, {x, scope.weight({outputs, x.channels()})});
}

graph::Model model_around(int64_t dim, const std::function<Value(const Scope&, Value)>& body) {
  graph::Model model;
  model.call(model.define("embedding", [&](const Scope& s, Value ids) {
    // Scaled to the size that Job gives the other activations.
    const Value rows = emit(graph::Embedding{}, {(s / "table").weight({23, dim}), ids});
    return emit(graph::Scale{std::sqrt(static_cast<float>(dim))}, {rows});
  }));
  model.call(model.define("body", body));
  model.call(
      model.define("head", [](const Scope& s, Value x) { return linear(s / "head", x, 23); }));
  return model;
}

Job::Job(graph::Model built, int64_t row_count, int64_t length, uint64_t seed)
    : model(std::move(built)),
      weights(model.parameters()),
      frozen(model.frozen()),
      rows(row_count),
      seq(length) {
  Rng rng(seed);
  for (const TensorSet* set : {&frozen, &weights}) {
    for (const graph::Parameter& parameter : set->parameters()) {
      const bool vector = parameter.shape.rank() == 1;
      const float mean = vector && !parameter.name.ends_with("bias") ? 1 : 0;
      const float spread =
          vector ? 0.3F : 1 / std::sqrt(static_cast<float>(parameter.shape.cols()));
      for (float& w : (*set)[parameter]) w = mean + spread * rng.normal();
    }
  }
  const graph::Graph graph = model.inlined();
  const auto vocabulary = static_cast<uint64_t>(graph.shape(graph.result).cols());
  for (int64_t i = 0; i < rows * seq; ++i) {
    tokens.push_back(static_cast<int32_t>(rng.below(vocabulary)));
    targets.push_back(i % 7 == 3 ? graph::kNoTarget : static_cast<int32_t>(rng.below(vocabulary)));
  }
}

compiler::Options Job::options(compiler::Plan plan, std::string_view chip) const {
  return {.plan = plan, .rows = rows, .seq = seq, .chip = &target::find_chip(chip)};
}

ReadFrozen Job::reader() const {
  return [this](const graph::Parameter& parameter, int64_t row, std::span<float> values) {
    std::copy_n(&frozen[parameter][row * parameter.shape.cols()], values.size(), values.begin());
  };
}

Outcome Job::step(Session& session) const {
  for (int shift = 0;; ++shift) {
    session.begin_step(std::ldexp(session.initial_loss_scale(), -shift));
    const double loss = session.accumulate(batch()).mean();
    const GradientReport report = session.finish_step();
    if (!report.overflowed() || shift == 15) return {loss, report, session.gradients()};
  }
}

Outcome Job::run(const compiler::Options& with, engine::Numerics numerics) {
  const auto engine = engine::make_emulator(*with.chip, numerics);
  Session session(model, weights, with, engine.get(), reader());
  return step(session);
}

Agreement compare(const TensorSet& got, const TensorSet& want) {
  Agreement agreement;
  for (const graph::Parameter& parameter : want.parameters()) {
    const std::span<const float> a = got[parameter], b = want[parameter];
    double aa = 0, ab = 0, bb = 0, apart = 0;
    for (size_t i = 0; i < a.size(); ++i) {
      aa += double{a[i]} * a[i];
      ab += double{a[i]} * b[i];
      bb += double{b[i]} * b[i];
      apart += std::pow(double{a[i]} - b[i], 2);
    }
    if (apart == 0) continue;
    const double error = std::isnan(apart) ? INFINITY : std::sqrt(apart / bb);
    if (error > agreement.error) agreement.worst = parameter.name;
    agreement.error = std::max(agreement.error, error);
    agreement.cosine = std::min(agreement.cosine, aa > 0 ? ab / std::sqrt(aa * bb) : 0);
    agreement.norm_error = std::max(agreement.norm_error, std::abs(std::sqrt(aa / bb) - 1));
  }
  return agreement;
}

}  // namespace propane::runtime
