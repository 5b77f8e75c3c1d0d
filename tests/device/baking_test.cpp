// Frozen weights as constants of the engine's programs, in fp16 and in int8.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/rng.h"
#include "compiler/pipeline.h"
#include "device/calibration.h"
#include "mil/weight_file.h"
#include "model/decoder.h"
#include "model/family.h"
#include "model/presets.h"
#include "quant/rounding.h"
#include "runtime/weight_file.h"
#include "support/job.h"
#include "target/check.h"
#include "target/cost.h"

namespace propane::runtime {
namespace {

using compiler::Decisions;
using compiler::Goal;
using compiler::Plan;
using quant::Calibrated;

Job frozen_job(model::Config config, int64_t layers) {
  config.layers = layers;
  config.tied = false;
  return {model::build_decoder(config, model::Lora{}), 4, 32};
}

Decisions forward(const Job& job, Plan plan) {
  return device::decide(job.model, {Goal::kLoss, job.rows, job.seq},
                        {&target::find_chip("m4"), plan});
}

Decisions baked(const Job& job, quant::Int8 int8 = {}) {
  Decisions decisions = forward(job, Plan::kFused);
  decisions.request.int8 = std::move(int8);
  return device::bake(job.model, decisions, 90);
}

std::vector<float> losses(Job& job, const Decisions& options) {
  const auto engine = engine::make_emulator(*options.chip, engine::Numerics::kFaithful);
  std::vector<float> found(job.tokens.size());
  job.open(options, engine.get()).evaluate({job.tokens, job.targets, found});
  return found;
}

double distance(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - b[i], 2);
  return std::sqrt(sum / static_cast<double>(a.size()));
}

std::span<float> weights_of(const Job& job, std::string_view name) {
  return job.frozen[*std::ranges::find(job.model.frozen(), name, &graph::Parameter::name)];
}

std::vector<Calibrated> calibrated(Job& job, Quantize most,
                                   double tolerance = device::kInt8Tolerance) {
  return device::calibrate(job.store(), job.tokens, job.seq, most, tolerance);
}

graph::Model preset(std::string_view name, int64_t layers, int64_t rank) {
  model::Config config = *model::find_preset(name);
  config.layers = layers;
  return model::build_decoder(config, model::Lora{rank, 16, model::family_of(config).projections});
}

TEST(Baking, LoraGradientsAreThoseOfInputWeights) {
  model::Config deep = awkward_config();
  deep.hidden = 2100;  // A contraction that is cut, both ways.
  for (const auto& [config, plan] : {std::pair{deep, Plan::kFused},
                                     {awkward_gpt2(), Plan::kFused},
                                     {awkward_gpt2(), Plan::kClassic},
                                     {awkward_config(), Plan::kClassicPackedHostSoftmax}}) {
    Job job(model::build_decoder(config, lora_on_all(config)), 1, 20);
    Decisions options = job.options(plan);
    const Outcome want = job.run(options);
    options = device::bake(job.model, options, 90);
    const Outcome got = job.run(options);
    EXPECT_EQ(got.loss, want.loss) << name_of(plan);
    EXPECT_EQ(got.report.range_used, want.report.range_used) << name_of(plan);
    EXPECT_EQ(compare(got.gradients, want.gradients).error, 0) << name_of(plan);
  }
}

TEST(Baking, LayersShareAProgramAndLeaveNoCopy) {
  model::Config wide = awkward_gpt2();
  wide.vocab_size = 33001;  // More than one convolution takes.
  wide.dim = 36;
  wide.head_dim = 4;
  Job job = frozen_job(wide, 5);
  job.rows = 1;
  job.tokens.resize(job.seq);
  job.targets.resize(job.seq);
  Decisions options = baked(job);
  options.layers_per_program = 3;
  const compiler::Schedule schedule = compiler::compile(job.model, options);
  EXPECT_EQ(schedule.programs.size(), 3);
  EXPECT_EQ(schedule.copies.size(), 2);  // The tables of tokens and of positions.
  EXPECT_EQ(losses(job, options), losses(job, forward(job, Plan::kFused)));
}

TEST(Baking, AMatrixThatIsReadInPartsLandsWhole) {
  constexpr int64_t kRows = 5000, kCols = 1000, kCut = 4200;
  graph::Model model;
  model.call(
      model.define(graph::BlockRole::kEmbedding, [](const graph::Scope& s, graph::Value ids) {
        return emit(graph::Embedding{},
                    {weight(s, {kRows, kCols}, graph::Role::kTokenTable, true), ids});
      }));
  const auto value = [](int64_t row, int64_t col) {
    return static_cast<float>((row * 7 + col) % 255 - 127);
  };
  const TensorSet none({});
  const WeightStore frozen(
      model, none, {.read = [&](const auto& /*parameter*/, int64_t first, std::span<float> to) {
        for (int64_t i = 0; i < std::ssize(to); ++i) to[i] = value(first + i / kCols, i % kCols);
      }});
  using Kind = compiler::BakedBlob::Kind;
  compiler::MilBuilder builder;
  const compiler::BakedBlob::Window window{kCut - 100, 200, 3, 5};
  const compiler::Tensor turned = builder.baked(
      {Kind::kHalves, builder.declare({0, kRows, kCols, true}), window}, {5, 200, 1, 1});
  const compiler::Tensor narrow = builder.baked(
      {Kind::kIntegers, builder.declare({0, kRows, kCols, false, 1, {Quantize::kW8}}), window},
      {200, 5, 1, 1});
  const compiler::ProgramFiles files = builder.finish({turned, narrow});
  const std::vector<std::byte> file = make_weight_file(files, frozen);
  EXPECT_EQ(file.size(), files.weight_file_bytes());
  const auto data = [&](size_t i) {
    return mil::read_blob(file, files.blobs.at(i).record_offset).data.data();
  };
  for (int64_t r = 0; r < window.rows; ++r) {
    EXPECT_EQ(from_f16(reinterpret_cast<const uint16_t*>(data(2))[r]), 1);
    for (int64_t c = 0; c < window.cols; ++c) {
      const float want = value(window.row + r, window.col + c);
      ASSERT_EQ(from_f16(reinterpret_cast<const uint16_t*>(data(0))[c * window.rows + r]), want);
      ASSERT_EQ(static_cast<int8_t>(data(1)[r * window.cols + c]), want);
    }
  }
}

TEST(Baking, TokenScalesAndTheOverflowMonitorStillWork) {
  Job job = frozen_job(awkward_config(), 2);
  // Sixteen times this, times an ordinary input, would pass the accumulator's ceiling.
  weights_of(job, "model.layers.0.mlp.down_proj.weight")[7] = 2500;
  EXPECT_EQ(losses(job, baked(job)), losses(job, forward(job, Plan::kFused)));
  weights_of(job, "model.layers.0.mlp.down_proj.weight")[7] = 5000;
  EXPECT_THROW(losses(job, baked(job)), Error);
}

TEST(Baking, IsChosenWhereItIsFasterAndWithinTheBudget) {
  device::Target target{&target::find_chip("m4"), Plan::kFused};
  const device::Planned wins = device::plan(preset("stories110m", 2, 8), {.seq = 64}, target);
  EXPECT_TRUE(wins.schedule.decisions.layers.baked);
  EXPECT_LT(wins.baking.value().baked_ms, wins.baking.value().input_ms);

  target.plan = Plan::kClassic;
  const device::Planned deep = device::plan(preset("tiny", 12, 8), {.seq = 64}, target);
  EXPECT_GT(deep.baking.value().programs, target.program_budget);
  EXPECT_FALSE(deep.schedule.decisions.layers.baked);
  // With input weights, depth adds no programs.
  target.may_bake = false;
  const size_t programs = deep.schedule.programs.size();
  EXPECT_EQ(programs,
            device::plan(preset("tiny", 2, 8), {.seq = 64}, target).schedule.programs.size());
  EXPECT_LT(programs, 40);

  target = {.chip = target.chip, .plan = Plan::kClassic, .program_budget = 10};
  EXPECT_TRUE(device::plan(preset("tiny", 6, 0),
                           {.goal = Goal::kLoss, .seq = 64, .int8 = {Quantize::kW8}}, target)
                  .refusal);
}

TEST(Baking, NoFormBreaksARuleOfAnyChip) {
  // Those two rules only say that a row is padded, or that a large operand is slow.
  const auto expect_sound = [](const graph::Model& model, const Decisions& options) {
    for (const compiler::EngineProgram& program : compiler::compile(model, options).programs) {
      for (const auto& finding : target::check(*program.files.tree, *options.chip))
        EXPECT_TRUE(finding.rule == "R13" || finding.rule == "R40")
            << options.chip->name << ": " << finding.message;
    }
  };
  for (const char* chip : {"m1", "m3", "m4"}) {
    const auto expect_baked_sound = [&](const graph::Model& model,
                                        const compiler::Request& request) {
      expect_sound(
          model,
          device::bake(
              model, device::decide(model, request, {&target::find_chip(chip), Plan::kFused}), 90));
    };
    expect_baked_sound(preset("qwen3-0.6b", 1, 8), {.seq = 64});
    expect_baked_sound(preset("qwen3-0.6b", 1, 0),
                       {.goal = Goal::kLogits, .seq = 64, .int8 = {Quantize::kW8}});
    for (const auto family : {model::Architecture::kGemma3, model::Architecture::kLfm2}) {
      const model::Config config = awkward_config(family);
      expect_baked_sound(model::build_decoder(config, lora_on_all(config)), {.rows = 2, .seq = 64});
    }
  }
  Job job = frozen_job(awkward_config(), 16);  // The longest program.
  expect_sound(job.model, baked(job));
  expect_sound(job.model, baked(job, {Quantize::kW8A8, calibrated(job, Quantize::kW8A8, 1)}));
}

TEST(Int8, WeightsAreRoundedRowByRow) {
  model::Config config = awkward_config();
  config.hidden = 2100;
  Job job = frozen_job(config, 1);
  // One large weight makes its row coarse, so that rounding shows above fp16's error.
  const auto for_rows = [&](const auto& visit) {
    for (const graph::Parameter& p : job.model.frozen()) {
      if (p.shape.rank() != 2 || p.offset == 0) continue;
      for (int64_t r = 0; r < p.shape[0]; ++r)
        visit(r, job.frozen[p].subspan(r * p.shape[1], p.shape[1]));
    }
  };
  for_rows([](int64_t r, std::span<float> row) { row[r % row.size()] = r % 2 == 0 ? 2 : -1; });
  const auto got = losses(job, baked(job, {Quantize::kW8}));
  const auto unrounded = losses(job, forward(job, Plan::kHost));
  for_rows([](int64_t /*r*/, std::span<float> row) {
    const float step = std::max(std::ranges::max(row), -std::ranges::min(row)) / 127;
    for (float& w : row) w = std::round(w / step) * step;
  });
  EXPECT_LT(distance(got, losses(job, forward(job, Plan::kHost))), distance(got, unrounded) / 5);
}

TEST(Int8, FeedbackCancelsErrorsAlongTheUsualInputs) {
  constexpr int64_t kDepth = 200, kTokens = 100;
  Rng rng(3);
  std::vector<float> first(kDepth), second(kDepth), inputs;
  for (float& value : first) value = rng.normal();
  for (float& value : second) value = rng.normal();
  for (int64_t t = 0; t < 2 * kTokens; ++t) {
    const float a = rng.normal(), b = rng.normal();
    for (int64_t c = 0; c < kDepth; ++c)
      inputs.push_back(a * first[c] + b * second[c] + 0.1F * rng.normal());
  }
  const auto feedback =
      quant::fit_feedback({inputs.begin(), inputs.begin() + kTokens * kDepth}, kTokens, {});
  double nearest = 0, steered = 0;  // Squared errors, on the tokens that were not fitted.
  for (int row = 0; row < 50; ++row) {
    std::vector<float> w(kDepth);
    for (float& value : w) value = rng.normal();
    for (const bool steers : {false, true}) {
      std::vector<float> q = w;
      const float step = steers ? quant::round_row(q, {}, feedback) : quant::round_row(q, {});
      for (int64_t t = kTokens; t < 2 * kTokens; ++t) {
        double off = 0;
        for (int64_t c = 0; c < kDepth; ++c) off += (q[c] * step - w[c]) * inputs[t * kDepth + c];
        (steers ? steered : nearest) += off * off;
      }
    }
  }
  EXPECT_LT(steered, nearest / 10);
}

TEST(Int8, ActivationsKeepTheLossAndRunAtTheInt8Rate) {
  model::Config config = awkward_gpt2();
  config.hidden = 2100;
  Job job = frozen_job(config, 2);
  // One channel far above the rest, which would leave them no bits without smoothing.
  weights_of(job, "transformer.h.0.ln_2.weight")[5] = 100;
  const std::span<float> fc = weights_of(job, "transformer.h.0.mlp.c_fc.weight");
  for (size_t i = 5; i < fc.size(); i += config.dim) fc[i] /= 100;
  const Decisions options = baked(job, {Quantize::kW8A8, calibrated(job, Quantize::kW8A8)});
  EXPECT_EQ(options.request.int8.calibration[2].format.mode, Quantize::kW8A8);
  EXPECT_LT(distance(losses(job, options), losses(job, forward(job, Plan::kHost))), 0.05);

  double int8_flops = 0, wanted = 0;
  const compiler::Schedule schedule = compiler::compile(job.model, options);
  for (const compiler::EngineProgram& program : schedule.programs)
    int8_flops += target::predict(*program.files.tree, *options.chip).work.int8_flops;
  for (const Calibrated& c : options.request.int8.calibration) {
    if (c.format.mode == Quantize::kW8A8)
      wanted +=
          static_cast<double>(2 * c.weights[0].shape.elements() * options.micro_batch.tokens());
  }
  EXPECT_EQ(int8_flops, wanted);
}

TEST(Int8, OnlyAProjectionWithOutliersStaysWide) {
  Job job = frozen_job(awkward_gpt2(), 2);
  // An input that is always 0 meets huge weights, which leave the rest of each row no bits.
  weights_of(job, "transformer.h.1.ln_2.weight")[3] = 0;
  weights_of(job, "transformer.h.1.ln_2.bias")[3] = 0;
  const std::span<float> fc = weights_of(job, "transformer.h.1.mlp.c_fc.weight");
  for (size_t i = 3; i < fc.size(); i += 72) fc[i] = 50;
  const std::vector<Calibrated> all = calibrated(job, Quantize::kW8);
  ASSERT_EQ(all.size(), 9);
  for (size_t i = 0; i < all.size(); ++i)
    EXPECT_EQ(all[i].format.mode, i == 6 ? Quantize::kNone : Quantize::kW8) << i;

  const auto want = losses(job, forward(job, Plan::kHost));
  Decisions options = baked(job, {Quantize::kW8});
  EXPECT_GT(distance(losses(job, options), want), 0.1);
  options.request.int8.calibration = all;
  EXPECT_LT(distance(losses(job, options), want), 0.03);
}

}  // namespace
}  // namespace propane::runtime
