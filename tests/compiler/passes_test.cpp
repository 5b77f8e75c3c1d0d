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
  Model model_;
  Unit unit_{model_, decisions_};
  int64_t offset_ = 0;
};

TEST_F(Passes, AddDropoutDrawsOneMaskForEachInputAheadOfTheLayer) {
  decisions_.request.adapter_dropout = 0.25F;
  unit_.graph.set_origin({BlockRole::kEmbedding});
  const Value tokens = ids();
  const Value x = emit(Embedding{}, {weight("table", {9, 4}, Role::kTokenTable), tokens});
  unit_.graph.set_origin({BlockRole::kLayer});
  const Value h = linear(x, "w", 3);
  const Value q = linear(h, "q", 2, Role::kAdapterA);
  EXPECT_EQ(graph_after(q + linear(h, "k", 2, Role::kAdapterA), {add_dropout}), R"(
embedding 0:
  %0: ids[tokens] = input{token ids}
  %1: words[9, 4] = weight{table, at 0}
  %2: [tokens, 4] = embedding %1 %0
layer 0:
  %3: [tokens, 3] = dropout_mask{rate 0.25, stream 0} %0
  %4: matrix[3, 4] = weight{w, at 36}
  %5: [tokens, 3] = linear %2 %4
  %6: matrix[2, 3] = weight{q, at 48}
  %7: [tokens, 3] = mul %5 %3
  %8: [tokens, 2] = linear %7 %6
  %9: matrix[2, 3] = weight{k, at 54}
  %10: [tokens, 2] = linear %7 %9
  %11: [tokens, 2] = add %8 %10
result %11
)");
}

TEST_F(Passes, GatherScoredStopsAtAttention) {
  decisions_.micro_batch.scored = 20;
  decisions_.narrows_last_layer = true;
  const Value x = input(4);
  EXPECT_EQ(graph_after(x + linear(emit(Attention{2}, {x, x, x}), "w", 4), {gather_scored}), R"(
layer 0:
  %0: [tokens, 4] = input{residual}
  %1: [tokens, 4] = attention{heads of 2, causal} %0 %0 %0
  %2: matrix[4, 4] = weight{w, at 0}
  %3: ids[scored] = input{scored indices}
  %4: [scored, 4] = gather %1 %3
  %5: [scored, 4] = gather %0 %3
  %6: [scored, 4] = linear %4 %2
  %7: [scored, 4] = add %5 %6
result %7
)");
}

TEST_F(Passes, FeedPositionsForRaggedRows) {
  use_engine();
  decisions_.request.ragged.emplace();
  const Value tokens = ids();
  const Value x = emit(Embedding{}, {weight("table", {9, 4}, Role::kTokenTable), tokens});
  const Value y = emit(ShortConv{}, {x, weight("filter", {3, 4}, Role::kFilter)});
  EXPECT_EQ(graph_after(emit(Rope{2, 100}, {y}), {feed_positions}), R"(
layer 0:
  %0: ids[tokens] = input{token ids}
  %1: [tokens, 3] = tap_gates{3} %0
  %2: [tokens, 4] = rope_factors{heads of 2, base 100} %0
  %3: words[9, 4] = weight{table, at 0}
  %4: [tokens, 4] = embedding %3 %0
  %5: channels[3, 4] = weight{filter, at 36}
  %6: [tokens, 4] = short_conv %4 %5 %1
  %7: [tokens, 4] = rotate{forward} %6 %2
result %7
)");
}

TEST_F(Passes, AttachLoss) {
  EXPECT_EQ(graph_after(linear(input(4), "head", 9, Role::kTokenTable), {attach_loss}), R"(
layer 0:
  %0: [tokens, 4] = input{residual}
  %1: words[9, 4] = weight{head, at 0}
  %2: logits[tokens, 9] = linear %0 %1
  %3: ids[tokens] = input{target ids}
  %4: [tokens, 1], %5: [tokens, 1] = cross_entropy %3 %2
result %4
)");
}

TEST_F(Passes, StackLinearsJoinsOnlyNeighboursOfOneInput) {
  const Value x = input(4), q = linear(x, "q", 2), k = linear(x, "k", 2);
  EXPECT_EQ(graph_after(linear(q + k, "o", 4), {stack_linears, drop_dead_nodes}), R"(
layer 0:
  %0: [tokens, 4] = input{residual}
  %1: matrix[4, 4] = weight{q, at 0}
  %2: [tokens, 4] = linear %0 %1
  %3: [tokens, 2], %4: [tokens, 2] = split{[2, 2]} %2
  %5: [tokens, 2] = add %3 %4
  %6: matrix[4, 2] = weight{o, at 16}
  %7: [tokens, 4] = linear %5 %6
result %7
)");
}

TEST_F(Passes, TileLinearsGivesTheLossTheTiles) {
  use_engine();
  decisions_.vocabulary_tile = 64;
  EXPECT_EQ(graph_after(linear(input(4), "head", 100, Role::kTokenTable),
                        {attach_loss, tile_linears, drop_dead_nodes}),
            R"(
layer 0:
  %0: [tokens, 4] = input{residual}
  %1: words[64, 4] = weight{head, at 0}
  %2: logits[tokens, 64] = linear %0 %1
  %3: words[36, 4] = weight{head, at 256}
  %4: logits[tokens, 36] = linear %0 %3
  %5: ids[tokens] = input{target ids}
  %6: [tokens, 1], %7: [tokens, 1] = cross_entropy %5 %2 %4
result %6
)");
}

TEST_F(Passes, UseCachesOnTheEngine) {
  use_engine();
  decisions_.request = {.goal = Goal::kCache, .cache_capacity = 100};
  decisions_.cache_slots = 128;
  const Value tokens = ids();
  const Value x = emit(Embedding{}, {weight("table", {9, 4}, Role::kTokenTable), tokens});
  const Value y = emit(ShortConv{}, {x, weight("filter", {3, 4}, Role::kFilter)});
  EXPECT_EQ(graph_after(emit(Attention{2, {7}}, {emit(Rope{2, 100}, {y}), y, y}), {use_caches}),
            R"(
cache [1, 128, 4]
cache [4, 128, 2]
layer 0:
  %0: ids[tokens] = input{token ids}
  %1: table[2, 4] = cache_history{0} %0
  %2: mask[tokens, 1, 128] = cache_mask{window 7} %0
  %3: words[9, 4] = weight{table, at 0}
  %4: [tokens, 4] = embedding %3 %0
  %5: channels[3, 4] = weight{filter, at 36}
  %6: [tokens, 4] = short_conv %4 %5 %1
  %7: [tokens, 4] = rope{heads of 2, base 100} %6
  %8: cache[4, 128, 2] = cache{1}
  %9: [tokens, 4], %10: [tokens, 8] = attention_beside_cache{heads of 2, window 7} %7 %6 %6 %8 %2
embedding 0:
  cache_append{0} %4
  cache_append{1} %10
)");
}

TEST_F(Passes, DifferentiateSkipsFrozenWeights) {
  const Value x = linear(input(4), "trained", 3);
  const Value y = emit(Linear{}, {x, weight("frozen", {1, 3}, Role::kProjection, true)});
  EXPECT_EQ(graph_after(y, {differentiate, drop_dead_nodes}), R"(
layer 0:
  %0: [tokens, 4] = input{residual}
  %1: matrix[3, 4] = weight{trained, at 0}
  %2: [tokens, 3] = linear %0 %1
  %3: matrix[1, 3] = weight{frozen, frozen at 12}
  %4: [tokens, 1] = linear %2 %3
layer 0, backward:
  %5: d [tokens, 1] = input{loss weights}
  %6: d [tokens, 3] = linear_input_grad %5 %3
  %7: d matrix[3, 4] = linear_weight_grad{plain} %6 %0
  accumulate{at 0} %7
result %4
)");
}

TEST_F(Passes, ExpandAttention) {
  use_engine();
  const Value q = input(8), k = input(4);
  EXPECT_EQ(graph_after(emit(Attention{4, {7}}, {q, k, k}), {expand_ops}), R"(
layer 0:
  %0: [tokens, 8] = input{residual}
  %1: [tokens, 4] = input{residual}
  %2: scores[tokens, 1, 2, keys] = scores{heads of 4, times 0.5} %0 %1
  %3: scores[tokens, 1, 2, keys] = softmax{window 7} %2
  %4: [tokens, 8] = mix_keys{times 1} %3 %1
result %4
)");
}

TEST_F(Passes, ExpandOpsHandsTheRmsAndTheSlopesToTheBackwardPass) {
  use_engine();
  const Value stream = input(1);
  const Value x = emit(RmsNorm{0}, {stream, weight("gain", {1}, Role::kGain)});
  EXPECT_EQ(graph_after(emit(SwiGlu{}, {x, x}), {differentiate, expand_ops}), R"(
layer 0:
  %0: [tokens, 1] = input{residual}
  %1: channels[1] = weight{gain, at 0}
  %2: [tokens, 1] = rms{groups of 1, epsilon 0} %0
  %3: [tokens, 1] = rms_norm{epsilon 0} %0 %1 %2
  %4: [tokens, 1], %5: [tokens, 2] = swiglu_slopes %3 %3
layer 0, backward:
  %6: d [tokens, 1] = input{loss weights}
  %7: d [tokens, 1], %8: d [tokens, 1] = apply_slopes %5 %6
  %9: d [tokens, 1] = add %7 %8
  %10: d [tokens, 1], %11: d channels[1] = rms_norm_grad{epsilon 0} %0 %1 %9 %2
  accumulate{at 0} %11
result %4
)");
}

TEST_F(Passes, ScaleOnHost) {
  use_engine(Plan::kMinimal);
  EXPECT_EQ(graph_after(linear(input(4), "w", 2), {scale_on_host, place_nodes}), R"(
layer 0:
  %0: [tokens, 4] = input{residual}
  %1: matrix[2, 4] = weight{w, at 0}
  %2: [tokens, 4], %3: [tokens, 1] = unit_tokens %0
  %4: [tokens, 2] = linear %2 %1 on the engine
  %5: [tokens, 2] = scale_tokens %4 %3
result %5
)");
}

TEST_F(Passes, RecomputeRepeatsCheapOpsInAFusedBackwardPass) {
  use_engine();
  EXPECT_EQ(graph_after(linear(emit(Gelu{}, {input(4)}), "w", 1),
                        {differentiate, recompute, drop_dead_nodes}),
            R"(
layer 0:
  %0: [tokens, 4] = input{residual}
  %1: [tokens, 4] = gelu{tanh} %0
  %2: matrix[1, 4] = weight{w, at 0}
  %3: [tokens, 1] = linear %1 %2
layer 0, backward:
  %4: d [tokens, 1] = input{loss weights}
  %5: [tokens, 4] = gelu{tanh} %0
  %6: d matrix[1, 4] = linear_weight_grad{plain} %4 %5
  accumulate{at 0} %6
result %3
)");
}

TEST_F(Passes, DropDeadNodes) {
  const Value x = input(4);
  linear(x, "unused", 2);
  EXPECT_EQ(graph_after(emit(Gelu{}, {x}), {drop_dead_nodes}), R"(
layer 0:
  %0: [tokens, 4] = input{residual}
  %1: [tokens, 4] = gelu{tanh} %0
result %1
)");
}

TEST_F(Passes, PlaceNodesLeavesSumsToTheHostUnderTheClassicPlan) {
  use_engine(Plan::kClassic);
  const Value x = input(4);
  EXPECT_EQ(graph_after(x + emit(Gelu{}, {linear(x, "w", 4)}), {place_nodes}), R"(
layer 0:
  %0: [tokens, 4] = input{residual}
  %1: matrix[4, 4] = weight{w, at 0}
  %2: [tokens, 4] = linear %0 %1 on the engine
  %3: [tokens, 4] = gelu{tanh} %2 on the engine
  %4: [tokens, 4] = add %0 %3
result %4
)");
}

TEST_F(Passes, AssignDtypesKeepsTheResidualStreamWide) {
  decisions_.request = {.precision = Precision::kBF16, .int8 = {Quantize::kW8}};
  const Value x = input(4);
  const Value y = emit(Linear{}, {x, weight("w", {4, 4}, Role::kProjection, true)});
  EXPECT_EQ(graph_after(x + emit(Gelu{}, {y}), {assign_dtypes}), R"(
layer 0:
  %0: [tokens, 4] = input{residual}
  %1: matrix[4, 4] int8 = weight{w, frozen at 0}
  %2: [tokens, 4] bf16 = linear %0 %1
  %3: [tokens, 4] = gelu{tanh} %2
  %4: [tokens, 4] = add %0 %3
result %4
)");
}

TEST_F(Passes, AssignPrescalesShrinksAStreamThatWouldOverflow) {
  use_engine();
  model_.call(model_.define(BlockRole::kEmbedding, [](const Scope& s, Value ids) {
    static_cast<void>(s.parameter({"w", {4, 4}}));
    static_cast<void>(s.parameter({"gain", {4}}));
    return ids;
  }));
  decisions_.request.peaks = {{"gain", 1e5F}};
  const Value x = input(4), y = linear(x, "w", 4);
  const Value branch = emit(RmsNorm{0}, {y, weight("gain", {4}, Role::kGain)});
  EXPECT_EQ(graph_after(x + branch, {place_nodes, assign_prescales}), R"(
layer 0:
  %0: [tokens, 4] = input{residual}
  %1: matrix[4, 4] x16 = weight{w, at 0}
  %2: [tokens, 4] = linear %0 %1 on the engine
  %3: channels[4] x0.0625 = weight{gain, at 16}
  %4: [tokens, 4] x0.0625 = rms_norm{epsilon 0} %2 %3 on the engine
  %5: [tokens, 4] x0.0625 = add %0 %4 on the engine
result %5
)");
}

TEST_F(Passes, PartitionGivesAClassicProgramOneProjection) {
  use_engine(Plan::kClassic);
  const Value y = linear(emit(Gelu{}, {linear(input(4), "a", 4)}), "b", 4);
  run(y + y, {place_nodes, partition});
  ASSERT_EQ(unit_.stages.size(), 3);
  EXPECT_EQ(std::get<EngineStage>(unit_.stages[0]).nodes, (std::vector{2, 3}));
  EXPECT_EQ(std::get<EngineStage>(unit_.stages[0]).outputs, std::vector{3});
  EXPECT_EQ(std::get<EngineStage>(unit_.stages[1]).inputs, (std::vector{3, 4}));
  EXPECT_EQ(std::get<int>(unit_.stages[2]), 6);
}

TEST_F(Passes, LowerRegionsSharesEqualPrograms) {
  use_engine(Plan::kClassic);
  run(linear(linear(linear(input(4), "a", 4), "b", 4), "c", 2),
      {place_nodes, partition, lower_regions});
  std::vector<int> programs;
  programs.reserve(unit_.stages.size());
  for (const Stage& stage : unit_.stages) programs.push_back(std::get<EngineStage>(stage).program);
  EXPECT_EQ(programs, (std::vector{0, 0, 1}));
  EXPECT_EQ(unit_.schedule.programs.at(1).name, "layer_forward_2");
}

TEST_F(Passes, WriteStepsLeavesTheLogitsOnTheEngine) {
  use_engine();
  EXPECT_EQ(steps_after(logits(9), {attach_loss, place_nodes, assign_prescales, partition,
                                    lower_regions, write_steps}),
            R"(
embedding weights[9x4] token_ids[64x1] -> buffer0[64x4]
transpose buffer0[64x4] -> surface0[4x64]
copy surface4[2x64] -> surface3[2x64]
run layer_forward surface0[4x64] surface1[4x4] surface2[9x4] surface3[2x64] -> surface5[9x64] surface6[2x64]
cross_entropy target_ids[64x1] surface5[9x64] -> buffer1[64x1] buffer2[64x1]
)");
}

TEST_F(Passes, ChunkLogits) {
  decisions_.micro_batch = {1, 500};
  EXPECT_EQ(steps_after(logits(40000), {attach_loss, partition, write_steps, chunk_logits}),
            R"(
embedding weights[40000x4] token_ids[500x1] -> buffer0[500x4]
linear buffer0[500x4] weights+160000[4x4] -> buffer1[500x4]
linear buffer1[250x4] weights[40000x4] -> buffer2[250x40000]
cross_entropy target_ids[250x1] buffer2[250x40000] -> buffer3[250x1] buffer4[250x1]
linear buffer1+1000[250x4] weights[40000x4] -> buffer2[250x40000]
cross_entropy target_ids+250[250x1] buffer2[250x40000] -> buffer3+250[250x1] buffer4+250[250x1]
)");
}

TEST_F(Passes, ListGradientWritesLetsOnlyTheFirstAssign) {
  run(logits(9), {attach_loss, differentiate, partition, write_steps, list_gradient_writes});
  std::vector<std::pair<int64_t, bool>> found;
  found.reserve(unit_.schedule.gradient_writes.size());
  for (const GradientWrite& write : unit_.schedule.gradient_writes) {
    found.emplace_back(write.begin,
                       unit_.schedule.writes(unit_.schedule.steps[write.step])[0].first_write);
  }
  EXPECT_EQ(found, (decltype(found){{0, true}, {36, true}, {0, false}}));
}

TEST_F(Passes, PlanMemoryReusesWhatIsDead) {
  EXPECT_EQ(steps_after(logits(4), {partition, write_steps, plan_memory}), R"(
embedding weights[4x4] token_ids[64x1] -> buffer0[64x4]
linear buffer0[64x4] weights+16[4x4] -> buffer1[64x4]
linear buffer1[64x4] weights[4x4] -> buffer2[64x4]
buffer0: 1024 bytes at 0
buffer1: 1024 bytes at 1024
buffer2: 1024 bytes at 0
)");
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
