#include "support/job.h"

#include <algorithm>
#include <cmath>

#include "base/rng.h"
#include "model/family.h"

namespace propane::runtime {

using graph::Role;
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

model::Config awkward_config(model::Architecture architecture) {
  using enum model::LayerType;
  model::Config config = awkward_config();
  config.architecture = architecture;
  config.layers = 3;
  if (architecture == model::Architecture::kLfm2) {
    config.layer_types = {kConv, kFull, kConv};
    config.head_dim = config.dim / config.heads;
    config.conv_taps = 3;
  } else {
    config.layer_types = {kSliding, kFull, kSliding};
    config.window = 7;
    config.sliding_rope_base = 300;
  }
  return config;
}

model::Lora lora_on_all(const model::Config& config) {
  return {3, 1.5, model::family_of(config).projections};
}

Value weight(const Scope& scope, const Shape& shape, Role role, bool frozen) {
  return scope.parameter({.name = "weight", .shape = shape, .frozen = frozen, .role = role});
}

Value linear(const Scope& scope, Value x, int64_t outputs) {
  return emit(graph::Linear{}, {x, weight(scope, {outputs, x.channels()}, Role::kProjection)});
}

graph::Model model_around(int64_t dim, const std::function<Value(const Scope&, Value)>& body) {
  using enum graph::BlockRole;
  graph::Model model;
  model.call(model.define(kEmbedding, [&](const Scope& s, Value ids) {
    // The rows are scaled to the size that Job gives the other activations.
    const Value rows =
        emit(graph::Embedding{}, {weight(s / "table", {23, dim}, Role::kTokenTable), ids});
    return emit(graph::Scale{std::sqrt(static_cast<float>(dim))}, {rows});
  }));
  model.call(model.define(kLayer, body));
  model.call(model.define(kHead, [](const Scope& s, Value x) {
    return emit(graph::Linear{}, {x, weight(s / "head", {23, x.channels()}, Role::kTokenTable)});
  }));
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
      const float mean = parameter.role == Role::kGain ? 1 : 0;
      const int64_t terms =
          parameter.role == Role::kFilter ? parameter.shape.rows() : parameter.shape.cols();
      const float spread = parameter.decays() ? 1 / std::sqrt(static_cast<float>(terms)) : 0.3F;
      for (float& w : (*set)[parameter]) w = mean + spread * rng.normal();
    }
  }
  const auto vocabulary = static_cast<uint64_t>(model.vocabulary());
  for (int64_t i = 0; i < rows * seq; ++i) {
    tokens.push_back(static_cast<int32_t>(rng.below(vocabulary)));
    targets.push_back(i % 7 == 3 ? graph::kNoTarget : static_cast<int32_t>(rng.below(vocabulary)));
  }
}

compiler::Decisions Job::options(compiler::Plan plan, std::string_view chip) const {
  return device::decide(model, {.rows = rows, .seq = seq}, {&target::find_chip(chip), plan});
}

compiler::Decisions Job::ragged_options(compiler::Plan plan) const {
  Packer packer(seq, {});
  const auto lengths = packer.read(tokens, targets);
  const compiler::RaggedRows ragged{
      std::ranges::max(lengths, {}, &compiler::RowLength::targets).targets,
      {{lengths.begin(), lengths.end()}}};
  return device::decide(model, {.rows = rows, .seq = seq, .ragged = ragged},
                        {&target::find_chip("m4"), plan});
}

ReadFrozen Job::reader() const {
  return [this](const graph::Parameter& parameter, int64_t row, std::span<float> values) {
    std::copy_n(&frozen[parameter][row * parameter.shape.cols()], values.size(), values.begin());
  };
}

WeightStore& Job::store(DType frozen_dtype) {
  return stores.emplace_back(model, weights, Frozen{frozen_dtype, reader()});
}

Session Job::open(const compiler::Decisions& with, engine::Engine* engine) {
  return {compile(model, with), store(), engine};
}

TensorSet gradients_of(const Session& session) {
  TensorSet copy(session.weights().model().parameters());
  const auto factor = static_cast<float>(session.gradient_factor());
  std::ranges::transform(session.gradients(), copy.all().begin(),
                         [&](float x) { return x * factor; });
  return copy;
}

Outcome Job::step(Session& session) const {
  for (int shift = 0;; ++shift) {
    session.begin_step(std::ldexp(session.initial_loss_scale(), -shift));
    const double loss = session.accumulate(batch()).mean();
    const GradientReport report = session.finish_step();
    if (!report.overflowed() || shift == 15) return {loss, report, gradients_of(session)};
  }
}

Outcome Job::run(const compiler::Decisions& with, engine::Numerics numerics) {
  const auto engine = engine::make_emulator(*with.chip, numerics);
  Session session = open(with, engine.get());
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
