#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"
#include "model/decoder.h"
#include "runtime/job.h"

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

TEST_P(EnginePlan, UpdatesReachTheEngineWithoutCompiling) {
  Job job(model::build_decoder(awkward_config()), 2, 20);
  const auto engine = engine::make_emulator(target::find_chip("m4"), Numerics::kWide);
  Session session(job.model, job.weights, job.options(GetParam()), engine.get());
  TensorSet first(job.model.parameters()), second(job.model.parameters());
  const double before = job.step(session).loss;
  session.apply({.learning_rate = 0.01F, .weight_decay = 0.1F, .clip = 1}, first, second);

  const Outcome after = job.step(session),
                afresh = job.run(job.options(GetParam()), Numerics::kWide);
  EXPECT_LT(after.loss, before - 0.1);
  EXPECT_EQ(after.loss, afresh.loss);
  EXPECT_EQ(compare(after.gradients, afresh.gradients).error, 0);
  EXPECT_EQ(session.evaluate(job.batch()).mean(), after.loss);
}

TEST(Session, BlocksMayStandOnDifferentRungs) {
  Job job(model::build_decoder(awkward_config()), 2, 20);
  const Outcome want = job.run(job.options());
  for (const auto& [layer, head] : {std::pair{Plan::kHost, Plan::kFused},
                                    {Plan::kFused, Plan::kHost},
                                    {Plan::kClassic, Plan::kFused}}) {
    compiler::Options options = job.options();
    options.block_plans = {Plan::kHost, layer, head};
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
  compiler::Options narrow = job.options();
  narrow.precision = DType::kBF16;
  const Outcome got = job.run(narrow), want = job.run(job.options());
  expect_close(got, want, 0.02, 0.05);
  EXPECT_NE(got.loss, want.loss);
}

TEST(Session, ABatchInPassesEqualsABatchAtOnce) {
  Job job(model::build_decoder(awkward_config()), 5, 9);
  compiler::Options two_rows = job.options();
  two_rows.rows = 2;
  expect_close(job.run(two_rows), job.run(job.options()), 1e-6, 1e-5);
}

TEST(Session, AStepForgetsTheOneBefore) {
  Job job(model::build_decoder(awkward_config()), 2, 9);
  Session session(job.model, job.weights, job.options());
  const Outcome first = job.step(session);
  EXPECT_EQ(compare(job.step(session).gradients, first.gradients).error, 0);
}

TEST(Session, ABatchWithNoTargetHasNoGradient) {
  Job job(model::build_decoder(awkward_config()), 2, 9);
  std::ranges::fill(job.targets, graph::kNoTarget);
  EXPECT_EQ(job.run(job.options()).report.norm, 0);
}

TEST(Session, AModelLargerThanMemoryIsRefusedBeforeAllocating) {
  Job job(model::build_decoder(awkward_config()), 1, 9);
  compiler::Options options = job.options();
  options.seq = int64_t{1} << 31;
  EXPECT_THROW(Session(job.model, job.weights, options), Error);
}

}  // namespace
}  // namespace propane::runtime
