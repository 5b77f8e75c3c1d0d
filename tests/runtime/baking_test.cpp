// Frozen weights as constants of the engine's programs, in fp16 and in int8.
#include "compiler/baking.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/rng.h"
#include "compiler/pipeline.h"
#include "mil/parser.h"
#include "mil/weight_file.h"
#include "model/decoder.h"
#include "model/presets.h"
#include "quant/rounding.h"
#include "runtime/calibration.h"
#include "runtime/job.h"
#include "runtime/weight_file.h"
#include "target/check.h"
#include "target/cost.h"

namespace propane::runtime {
namespace {

using compiler::Calibrated;
using compiler::Goal;
using compiler::Options;
using compiler::Plan;

Job frozen_job(model::Config config, int64_t layers) {
  config.layers = layers;
  config.tied = false;
  return {model::build_decoder(config, model::Lora{}), 4, 32};
}

Options forward(const Job& job, Plan plan, compiler::Baking baking = {}) {
  Options options = job.options(plan);
  options.goal = Goal::kLoss;
  options.baking = std::move(baking);
  return options;
}

// Each token's, with no padding.
std::vector<float> losses(Job& job, const Options& options) {
  const auto engine = engine::make_emulator(*options.chip, engine::Numerics::kFaithful);
  Session session(job.model, job.weights, options, engine.get(), job.reader());
  session.evaluate(job.batch());
  const std::span<const float> padded = session.token_losses();
  std::vector<float> found;
  for (int64_t row = 0; row < job.rows; ++row)
    std::ranges::copy(padded.subspan(row * padded.size() / job.rows, job.seq),
                      std::back_inserter(found));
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

std::vector<Calibrated> calibrated(const Job& job, Quantize most,
                                   double tolerance = kInt8Tolerance) {
  return calibrate(job.model, job.weights, job.reader(), job.tokens, job.seq, most, tolerance);
}

graph::Model preset(std::string_view name, int64_t layers, int64_t rank) {
  model::Config config = *model::find_preset(name);
  config.layers = layers;
  return model::build_decoder(config, model::Lora{rank, 16, model::projection_names(config)});
}

TEST(Baking, LoraGradientsAreThoseOfInputWeights) {
  model::Config deep = awkward_config();
  deep.hidden = 2100;  // A contraction that is cut, both ways.
  for (const auto& [config, plan] : {std::pair{deep, Plan::kFused},
                                     {awkward_gpt2(), Plan::kFused},
                                     {awkward_gpt2(), Plan::kClassic},
                                     {awkward_config(), Plan::kClassicPackedHostSoftmax}}) {
    Job job(model::build_decoder(config, lora_on_all(config)), 1, 20);
    Options options = job.options(plan);
    const Outcome want = job.run(options);
    options.baking.on = true;
    const Outcome got = job.run(options);
    EXPECT_EQ(got.loss, want.loss) << name_of(plan);
    EXPECT_EQ(got.report.pressure, want.report.pressure) << name_of(plan);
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
  const Options options = forward(job, Plan::kFused, {.on = true, .layers_per_program = 3});
  const compiler::Schedule schedule = compiler::compile(job.model, options);
  EXPECT_EQ(schedule.programs.size(), 3);
  EXPECT_EQ(schedule.mirrors.size(), 2);  // The tables of tokens and of positions.
  EXPECT_EQ(losses(job, options), losses(job, forward(job, Plan::kFused)));
}

TEST(Baking, AMatrixThatIsReadInPartsLandsWhole) {
  constexpr int64_t kRows = 5000, kCols = 1000, kCut = 4200;
  const std::vector<graph::Parameter> parameters = {{"w", {kRows, kCols}, 0, true}};
  const auto value = [](int64_t row, int64_t col) {
    return static_cast<float>((row * 7 + col) % 255 - 127);
  };
  const FrozenSource frozen{&parameters,
                            [&](const auto& /*parameter*/, int64_t first, std::span<float> to) {
                              for (int64_t i = 0; i < std::ssize(to); ++i)
                                to[i] = value(first + i / kCols, i % kCols);
                            }};
  using Kind = compiler::BakedBlob::Kind;
  compiler::MilBuilder builder;
  const compiler::BakedBlob::Window window{kCut - 100, 200, 3, 5};
  const compiler::Tensor turned = builder.baked(
      {Kind::kHalves, builder.declare({0, kRows, kCols, true}), window}, {5, 200, 1, 1});
  const compiler::Tensor narrow = builder.baked(
      {Kind::kIntegers, builder.declare({0, kRows, kCols, false, 1, Quantize::kW8}), window},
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

TEST(Baking, TheLimiterAndTheGaugeStillWork) {
  Job job = frozen_job(awkward_config(), 2);
  const Options baked = forward(job, Plan::kFused, {.on = true});
  // Sixteen times this, times an ordinary input, would pass the accumulator's ceiling.
  weights_of(job, "model.layers.0.mlp.down_proj.weight")[7] = 2500;
  EXPECT_EQ(losses(job, baked), losses(job, forward(job, Plan::kFused)));
  weights_of(job, "model.layers.0.mlp.down_proj.weight")[7] = 5000;
  EXPECT_THROW(losses(job, baked), Error);
}

TEST(Baking, IsChosenWhereItIsFasterAndWithinTheRation) {
  Options options{.plan = Plan::kFused, .seq = 64, .chip = &target::find_chip("m4")};
  const compiler::BakingChoice wins = choose_baking(preset("stories110m", 2, 8), options);
  EXPECT_TRUE(wins.bakes);
  EXPECT_LT(wins.baked_ms, wins.input_ms);

  options.plan = Plan::kClassic;
  const graph::Model deep = preset("tiny", 12, 8);
  EXPECT_FALSE(choose_baking(deep, options).within_ration);
  EXPECT_FALSE(choose_baking(deep, options).bakes);
  // With input weights, depth adds no programs.
  const size_t programs = compiler::compile(deep, options).programs.size();
  EXPECT_EQ(programs, compiler::compile(preset("tiny", 2, 8), options).programs.size());
  EXPECT_LT(programs, 40);

  options.goal = Goal::kLoss;
  options.baking = {.most_programs = 10, .quantize = Quantize::kW8};
  EXPECT_THROW(choose_baking(preset("tiny", 6, 0), options), Error);
}

TEST(Baking, NoFormBreaksARuleOfAnyChip) {
  // Those two rules only say that a row is padded, or that a large operand is slow.
  const auto expect_sound = [](const graph::Model& model, const Options& options) {
    for (const compiler::Program& program : compiler::compile(model, options).programs) {
      for (const auto& finding : target::check(mil::parse(program.files.text), *options.chip))
        EXPECT_TRUE(finding.rule == "R13" || finding.rule == "R40")
            << options.chip->name << ": " << finding.message;
    }
  };
  for (const char* chip : {"m1", "m3", "m4"}) {
    Options options{.plan = Plan::kFused, .seq = 64, .chip = &target::find_chip(chip)};
    options.baking.on = true;
    expect_sound(preset("qwen3-0.6b", 1, 8), options);
    options.goal = Goal::kLogits;
    options.baking.quantize = Quantize::kW8;
    expect_sound(preset("qwen3-0.6b", 1, 0), options);
  }
  Job job = frozen_job(awkward_config(), 16);  // The longest program.
  expect_sound(job.model, forward(job, Plan::kFused, {.on = true}));
  expect_sound(job.model, forward(job, Plan::kFused,
                                  {.on = true,
                                   .quantize = Quantize::kW8A8,
                                   .calibration = calibrated(job, Quantize::kW8A8, 1)}));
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
  const auto got = losses(job, forward(job, Plan::kFused, {.on = true, .quantize = Quantize::kW8}));
  const auto unrounded = losses(job, forward(job, Plan::kHost));
  for_rows([](int64_t /*r*/, std::span<float> row) {
    const float step = std::max(std::ranges::max(row), -std::ranges::min(row)) / 127;
    for (float& w : row) w = std::round(w / step) * step;
  });
  EXPECT_LT(distance(got, losses(job, forward(job, Plan::kHost))), distance(got, unrounded) / 5);
}

TEST(Int8, SteeringCancelsErrorsAlongTheUsualInputs) {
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
  const auto steering =
      fit_steering({inputs.begin(), inputs.begin() + kTokens * kDepth}, kTokens, {});
  double nearest = 0, steered = 0;  // Squared errors, on the tokens that were not fitted.
  for (int row = 0; row < 50; ++row) {
    std::vector<float> w(kDepth);
    for (float& value : w) value = rng.normal();
    for (const bool steers : {false, true}) {
      std::vector<float> q = w;
      const float step = steers ? round_row(q, {}, steering) : round_row(q, {});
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
  const Options options = forward(
      job, Plan::kFused,
      {.on = true, .quantize = Quantize::kW8A8, .calibration = calibrated(job, Quantize::kW8A8)});
  EXPECT_EQ(options.baking.calibration[2].mode, Quantize::kW8A8);
  EXPECT_LT(distance(losses(job, options), losses(job, forward(job, Plan::kHost))), 0.05);

  double int8_flops = 0, wanted = 0;
  const compiler::Schedule schedule = compiler::compile(job.model, options);
  for (const compiler::Program& program : schedule.programs)
    int8_flops += target::predict(mil::parse(program.files.text), *options.chip).work.int8_flops;
  for (const Calibrated& c : options.baking.calibration) {
    if (c.mode == Quantize::kW8A8)
      wanted += static_cast<double>(2 * c.inputs * c.outputs * schedule.pass.tokens());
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
    EXPECT_EQ(all[i].mode, i == 6 ? Quantize::kNone : Quantize::kW8) << i;

  const auto want = losses(job, forward(job, Plan::kHost));
  Options options = forward(job, Plan::kFused, {.on = true, .quantize = Quantize::kW8});
  EXPECT_GT(distance(losses(job, options), want), 0.1);
  options.baking.calibration = all;
  EXPECT_LT(distance(losses(job, options), want), 0.03);
}

}  // namespace
}  // namespace propane::runtime
