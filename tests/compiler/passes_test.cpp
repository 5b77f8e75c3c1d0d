// Each pass on a small graph. A test builds the graph that goes in, and shows what comes out.
#include "compiler/passes/passes.h"

#include <gtest/gtest.h>

#include "graph/print.h"
#include "support/messages.h"

namespace propane::compiler {
namespace {

using namespace graph;

class Passes : public testing::Test {
 protected:
  Passes() { unit_.graph.set_origin({BlockRole::kLayer}); }

  Value input(int64_t channels) {
    return unit_.graph.add(Input{Input::Name::kResidual, channels})[0];
  }
  Value ids() { return unit_.graph.add(Input{Input::Name::kTokenIds})[0]; }
  Value weight(const char* name, const Shape& shape, Role role = Role::kProjection,
               bool frozen = false) {
    const int64_t offset = std::exchange(offset_, offset_ + shape.elements());
    return unit_.graph.add(Weight{{name, shape, offset, frozen, role}})[0];
  }
  Value linear(Value x, const char* name, int64_t outputs, Role role = Role::kProjection) {
    return emit(Linear{}, {x, weight(name, {outputs, x.channels()}, role)});
  }
  // A whole model of 4 channels, with one projection and a tied classifier over so many words.
  Value logits(int64_t words) {
    const Value tokens = ids();
    const Value table = weight("table", {words, 4}, Role::kTokenTable);
    return emit(Linear{}, {linear(emit(Embedding{}, {table, tokens}), "w", 4), table});
  }
  void use_engine(Plan plan = Plan::kFused) { decisions_.layers = plan; }

  void run(Value result, std::initializer_list<void (*)(Unit&)> passes) {
    unit_.graph.result = result.id;
    unit_.schedule.decisions = decisions_;
    for (const auto pass : passes) pass(unit_);
    verify(unit_.graph, "the test");
    verify(unit_.schedule, "the test");
  }
  std::string graph_after(Value result, std::initializer_list<void (*)(Unit&)> passes) {
    run(result, passes);
    return "\n" + print(unit_.graph);
  }
  std::string steps_after(Value result, std::initializer_list<void (*)(Unit&)> passes) {
    run(result, passes);
    return "\n" + print(unit_.schedule);
  }

  Decisions decisions_{.chip = &target::find_chip("m4"), .micro_batch = {1, 64}};
  Unit unit_{decisions_};
  int64_t offset_ = 0;
};

TEST_F(Passes, AttachLoss) {
  EXPECT_EQ(graph_after(linear(input(4), "head", 9, Role::kTokenTable), {attach_loss}), R"(@@)");
}

TEST_F(Passes, StackLinearsJoinsOnlyNeighboursOfOneInput) {
  const Value x = input(4), q = linear(x, "q", 2), k = linear(x, "k", 2);
  EXPECT_EQ(graph_after(linear(q + k, "o", 4), {stack_linears, drop_dead_nodes}), R"(@@)");
}

TEST_F(Passes, TileLinearsGivesTheLossTheTiles) {
  use_engine();
  decisions_.vocabulary_tile = 64;
  EXPECT_EQ(graph_after(linear(input(4), "head", 100, Role::kTokenTable),
                        {attach_loss, tile_linears, drop_dead_nodes}),
            R"(@@)");
}

TEST_F(Passes, UseCachesOnTheEngine) {
  use_engine();
  decisions_.request = {.goal = Goal::kCache, .cache_capacity = 100};
  decisions_.cache_slots = 128;
  const Value tokens = ids();
  const Value x = emit(Embedding{}, {weight("table", {9, 4}, Role::kTokenTable), tokens});
  const Value y = emit(ShortConv{}, {x, weight("filter", {3, 4}, Role::kFilter)});
  EXPECT_EQ(graph_after(emit(Attention{2, {7}}, {emit(Rope{2, 100}, {y}), y, y}), {use_caches}),
            R"(@@)");
}

TEST_F(Passes, DifferentiateSkipsFrozenWeights) {
  const Value x = linear(input(4), "trained", 3);
  const Value y = emit(Linear{}, {x, weight("frozen", {1, 3}, Role::kProjection, true)});
  EXPECT_EQ(graph_after(y, {differentiate, drop_dead_nodes}), R"(@@)");
}

TEST_F(Passes, ExpandAttention) {
  use_engine();
  const Value q = input(8), k = input(4);
  EXPECT_EQ(graph_after(emit(Attention{4, {7}}, {q, k, k}), {expand_attention}), R"(@@)");
}

TEST_F(Passes, RecomputeRepeatsCheapOpsInAFusedBackwardPass) {
  use_engine();
  EXPECT_EQ(graph_after(linear(emit(Gelu{}, {input(4)}), "w", 1),
                        {differentiate, recompute, drop_dead_nodes}),
            R"(@@)");
}

TEST_F(Passes, DropDeadNodes) {
  const Value x = input(4);
  linear(x, "unused", 2);
  EXPECT_EQ(graph_after(emit(Gelu{}, {x}), {drop_dead_nodes}), R"(@@)");
}

TEST_F(Passes, PlaceNodesLeavesSumsToTheHostUnderTheClassicPlan) {
  use_engine(Plan::kClassic);
  const Value x = input(4);
  EXPECT_EQ(graph_after(x + emit(Gelu{}, {linear(x, "w", 4)}), {place_nodes}), R"(@@)");
}

TEST_F(Passes, AssignDtypesKeepsTheResidualStreamWide) {
  decisions_.request = {.precision = Precision::kBF16, .int8 = {Quantize::kW8}};
  const Value x = input(4);
  const Value y = emit(Linear{}, {x, weight("w", {4, 4}, Role::kProjection, true)});
  EXPECT_EQ(graph_after(x + emit(Gelu{}, {y}), {assign_dtypes}), R"(@@)");
}

TEST_F(Passes, AssignPrescalesShrinksAStreamThatWouldOverflow) {
  use_engine();
  decisions_.request.peaks = {{"gain", 1e5F}};
  const Value x = input(4), y = linear(x, "w", 4);
  const Value branch = emit(RmsNorm{0}, {y, weight("gain", {4}, Role::kGain)});
  EXPECT_EQ(graph_after(x + branch, {place_nodes, assign_prescales}), R"(@@)");
}

TEST_F(Passes, PartitionGivesAClassicProgramOneProjection) {
  use_engine(Plan::kClassic);
  const Value y = linear(emit(Gelu{}, {linear(input(4), "a", 4)}), "b", 4);
  run(y + y, {place_nodes, partition});
  ASSERT_EQ(unit_.stages.size(), 3);
  EXPECT_EQ(std::get<Region>(unit_.stages[0]).nodes, (std::vector{2, 3}));
  EXPECT_EQ(std::get<Region>(unit_.stages[0]).outputs, std::vector{3});
  EXPECT_EQ(std::get<Region>(unit_.stages[1]).inputs, (std::vector{3, 4}));
  EXPECT_EQ(std::get<int>(unit_.stages[2]), 6);
}

TEST_F(Passes, LowerRegionsSharesEqualPrograms) {
  use_engine(Plan::kClassic);
  run(linear(linear(linear(input(4), "a", 4), "b", 4), "c", 2),
      {place_nodes, partition, lower_regions});
  std::vector<int> programs;
  for (const Stage& stage : unit_.stages) programs.push_back(std::get<Region>(stage).program);
  EXPECT_EQ(programs, (std::vector{0, 0, 1}));
  EXPECT_EQ(unit_.schedule.programs.at(1).name, "layer_forward_2");
}

TEST_F(Passes, WriteStepsLeavesTheLogitsOnTheEngine) {
  use_engine();
  EXPECT_EQ(steps_after(logits(9), {attach_loss, place_nodes, assign_prescales, partition,
                                    lower_regions, write_steps}),
            R"(@@)");
}

TEST_F(Passes, ChunkLogits) {
  decisions_.micro_batch = {1, 500};
  EXPECT_EQ(steps_after(logits(40000), {attach_loss, partition, write_steps, chunk_logits}),
            R"(@@)");
}

TEST_F(Passes, ListGradientWritesLetsOnlyTheFirstAssign) {
  run(logits(9), {attach_loss, differentiate, partition, write_steps, list_gradient_writes});
  std::vector<std::pair<int64_t, bool>> found;
  for (const GradientWrite& write : unit_.schedule.gradient_writes) {
    found.emplace_back(write.begin,
                       unit_.schedule.writes(unit_.schedule.steps[write.step])[0].first_write);
  }
  EXPECT_EQ(found, (decltype(found){{0, true}, {36, true}, {0, false}}));
}

TEST_F(Passes, PlanMemoryReusesWhatIsDead) {
  EXPECT_EQ(steps_after(logits(4), {partition, write_steps, plan_memory}), R"(@@)");
}

TEST_F(Passes, TheVerifierFindsAStepThatWasLost) {
  run(logits(9), {partition, write_steps});
  unit_.schedule.steps.erase(unit_.schedule.steps.begin());
  try {
    verify(unit_.schedule, "erase");
    FAIL();
  } catch (const std::logic_error& error) {
    EXPECT_TRUE(test::mentions(error.what(), "after erase, `linear buffer0"));
  }
}

}  // namespace
}  // namespace propane::compiler
