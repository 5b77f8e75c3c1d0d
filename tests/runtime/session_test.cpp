#include <gtest/gtest.h>

#include <algorithm>

#include "compiler/pipeline.h"
#include "model/decoder.h"
#include "support/job.h"
#include "train/optimizer.h"

namespace propane::runtime {
namespace {

using compiler::Plan;
using engine::Numerics;

void expect_close(const Outcome& got, const Outcome& want, double loss, double gradient) {
  EXPECT_FALSE(got.report.overflowed());
  EXPECT_NEAR(got.loss, want.loss, loss);
  const Agreement agreement = compare(got.gradients, want.gradients);
  EXPECT_LT(agreement.error, gradient) << agreement.worst;
  EXPECT_NEAR(got.report.norm / want.report.norm, 1, gradient);
}

class EnginePlan : public testing::TestWithParam<Plan> {};
INSTANTIATE_TEST_SUITE_P(All, EnginePlan, testing::ValuesIn(compiler::kEnginePlans));

TEST_P(EnginePlan, AgreesWithTheHostThoughItPads) {
  for (const char* chip : {"m1", "m4"}) {
    model::Config config = awkward_config();
    if (chip == std::string_view("m1")) {
      config.architecture = model::Architecture::kLlama;
      config.tied = false;
      config.residual_scale = 0.5F;
    }
    Job job(model::build_decoder(config), 3, 37);
    expect_close(job.run(job.options(GetParam(), chip)), job.run(job.options()), 0.002, 0.02);
  }
}

TEST_P(EnginePlan, RunsGpt2AndAdapters) {
  for (const model::Config& config : {awkward_gpt2(), awkward_config()}) {
    model::Lora only_one = lora_on_all(config);
    only_one.targets = {only_one.targets[only_one.targets.size() - 2]};
    model::Lora with_tokens = only_one;
    with_tokens.tokens = {7, 100};
    for (const auto& lora :
         {std::optional<model::Lora>(), {lora_on_all(config)}, {only_one}, {with_tokens}}) {
      Job job(model::build_decoder(config, lora), 2, 37);
      job.tokens[1] = job.targets[0] = 7;
      expect_close(job.run(job.options(GetParam())), job.run(job.options()), 0.002, 0.02);
    }
  }
}

TEST_P(EnginePlan, RunsWindowsAndConvolutions) {
  for (const auto family : {model::Architecture::kGemma3, model::Architecture::kLfm2}) {
    const model::Config config = awkward_config(family);
    Job job(model::build_decoder(config), 3, 37),
        adapted(model::build_decoder(config, lora_on_all(config)), 2, 37);
    expect_close(job.run(job.options(GetParam(), "m1")), job.run(job.options()), 0.002, 0.02);
    expect_close(adapted.run(device::bake(adapted.model, adapted.options(GetParam()), 90)),
                 adapted.run(adapted.options()), 0.002, 0.02);
  }
}

TEST(Session, RecomputingChangesNoResult) {
  for (const Plan plan : {Plan::kHost, Plan::kFused, Plan::kClassic}) {
    Job job(model::build_decoder(awkward_config()), 2, 37);
    compiler::Decisions options = job.options(plan);
    const Outcome want = job.run(options);
    options.request.recompute = true;
    EXPECT_EQ(compare(job.run(options).gradients, want.gradients).error, 0) << name_of(plan);
  }
}

TEST(Session, FrozenWeightsKeptInTheirOwnTypeChangeNoResult) {
  Job job(model::build_decoder(awkward_gpt2(), lora_on_all(awkward_gpt2())), 2, 37);
  for (float& w : job.frozen.all()) w = from_f16(to_f16(from_bf16(to_bf16(w))));
  const Outcome want = job.run(job.options());
  for (const DType dtype : {DType::kBF16, DType::kF16}) {
    compiler::Decisions options = job.options();
    options.request.frozen_dtype = dtype;
    expect_close(job.run(options), want, 1e-6, 1e-5);
    options.request.precision = Precision::kBF16;
    expect_close(job.run(options), want, 0.02, 0.05);
  }
}

TEST_P(EnginePlan, UpdatesReachTheEngineWithoutCompiling) {
  Job job(model::build_decoder(awkward_config()), 2, 20);
  const auto engine = engine::make_emulator(target::find_chip("m4"), Numerics::kWide);
  Session session = job.open(job.options(GetParam()), engine.get());
  TensorSet first(job.model.parameters()), second(job.model.parameters());
  const double before = job.step(session).loss;
  train::apply({.learning_rate = 0.01F, .weight_decay = 0.1F, .clip = 1},
               session.finish_step().norm, session, first, second);

  const Outcome after = job.step(session),
                afresh = job.run(job.options(GetParam()), Numerics::kWide);
  EXPECT_LT(after.loss, before - 0.1);
  EXPECT_EQ(after.loss, afresh.loss);
  EXPECT_EQ(compare(after.gradients, afresh.gradients).error, 0);
  EXPECT_EQ(session.evaluate(job.batch()).mean(), after.loss);
}

TEST(Session, BlocksMayHaveDifferentPlans) {
  Job job(model::build_decoder(awkward_config()), 2, 20);
  const Outcome want = job.run(job.options());
  for (const auto& [layer, head] : {std::pair{Plan::kHost, Plan::kFused},
                                    {Plan::kFused, Plan::kHost},
                                    {Plan::kClassic, Plan::kFused}}) {
    compiler::Decisions options = job.options(Plan::kFused);
    options.layers = layer;
    options.head = head;
    expect_close(job.run(options), want, 0.002, 0.02);
  }
}

TEST(Session, TilesAndCutContractionsKeepTheResult) {
  model::Config config = awkward_config();
  config.vocab_size = 17001;  // Wider than an M1 takes.
  config.hidden = 2100;       // Longer than one fast contraction.
  config.layers = 1;
  Job job(model::build_decoder(config), 1, 30);
  expect_close(job.run(job.options(Plan::kFused, "m1"), Numerics::kWide), job.run(job.options()),
               0.002, 0.02);
}

TEST(Session, Bf16StaysNearFp32) {
  Job job(model::build_decoder(awkward_config()), 3, 37);
  compiler::Decisions narrow = job.options();
  narrow.request.precision = Precision::kBF16;
  const Outcome got = job.run(narrow), want = job.run(job.options());
  expect_close(got, want, 0.02, 0.05);
  EXPECT_NE(got.loss, want.loss);
}

TEST(Session, Int16StaysNearerFp32) {
  Job job(model::build_decoder(awkward_config()), 3, 37);
  compiler::Decisions narrow = job.options();
  narrow.request.precision = Precision::kInt16;
  const Outcome got = job.run(narrow), want = job.run(job.options());
  expect_close(got, want, 1e-3, 2e-3);
  EXPECT_NE(got.loss, want.loss);
}

TEST(Session, ABatchInMicroBatchesEqualsABatchAtOnce) {
  Job job(model::build_decoder(awkward_config()), 5, 9);
  compiler::Decisions two_rows = job.options();
  two_rows.micro_batch.rows = 2;
  expect_close(job.run(two_rows), job.run(job.options()), 1e-6, 1e-5);
}

TEST(Session, AClassifierInChunksEqualsOneAtOnce) {
  model::Config config = awkward_config();
  config.vocab_size = 33000;  // So that 257 tokens are two chunks.
  config.layers = 1;
  Job job(model::build_decoder(config), 7, 37);
  compiler::Decisions one_row = job.options();
  one_row.micro_batch.rows = 1;
  Session session = job.open(job.options());
  const Outcome chunked = job.step(session);
  expect_close(chunked, job.run(one_row), 1e-6, 1e-5);
  // Evaluating skips the chunks' gradients.
  EXPECT_EQ(session.evaluate(job.batch()).mean(), chunked.loss);
  EXPECT_EQ(compare(gradients_of(session), chunked.gradients).error, 0);
}

// The vocabulary is two tiles on an M1, and the tokens are two chunks on the host.
TEST(Session, TrainedTokensNeedNoCopyOfTheLogits) {
  model::Config config = awkward_config();
  config.vocab_size = 33000;
  config.layers = 1;
  config.tied = false;
  model::Lora lora = lora_on_all(config);
  const graph::Model plain = model::build_decoder(config, lora);
  lora.tokens = {5, 6, 20000, 32999};
  Job job(model::build_decoder(config, lora), 7, 37);
  for (size_t i = 0; i + 1 < job.tokens.size(); i += 5) {
    job.tokens[i + 1] = job.targets[i] = lora.tokens[i % 4];
  }
  compiler::Decisions one_row = job.options();
  one_row.micro_batch.rows = 1;
  const Outcome want = job.run(one_row);
  expect_close(job.run(job.options()), want, 1e-6, 1e-5);
  expect_close(job.run(job.options(Plan::kFused, "m1"), Numerics::kWide), want, 0.002, 0.02);
  for (const Plan plan : {Plan::kHost, Plan::kFused, Plan::kClassic}) {
    EXPECT_LT(compiler::compile(job.model, job.options(plan, "m1")).arena_bytes,
              compiler::compile(plain, job.options(plan, "m1")).arena_bytes + (1 << 20));
  }
}

TEST(Session, AStepForgetsTheOneBefore) {
  Job job(model::build_decoder(awkward_config()), 2, 9);
  Session session = job.open(job.options());
  const Outcome first = job.step(session);
  EXPECT_EQ(compare(job.step(session).gradients, first.gradients).error, 0);
}

TEST(Session, ABatchWithNoTargetHasNoGradient) {
  Job job(model::build_decoder(awkward_config()), 2, 9);
  std::ranges::fill(job.targets, graph::kNoTarget);
  EXPECT_EQ(job.run(job.options()).report.norm, 0);
}

}  // namespace
}  // namespace propane::runtime
