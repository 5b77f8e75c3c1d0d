#include <gtest/gtest.h>

#include <numbers>

#include "graph/model.h"
#include "graph/print.h"
#include "support/messages.h"

namespace propane::graph {
namespace {

Value weight(const Scope& s, const Shape& shape, Role role) {
  return s.parameter({.name = "weight", .shape = shape, .role = role});
}

Model tied_model(int layers) {
  Model model;
  model.call(model.define(BlockRole::kEmbedding, [](const Scope& s, Value ids) {
    return emit(Embedding{}, {weight(s / "table", {5, 4}, Role::kTokenTable), ids});
  }));
  const int layer = model.define(BlockRole::kLayer, [](const Scope& s, Value x) {
    return x + emit(Linear{}, {x, weight(s / "w", {4, 4}, Role::kProjection)});
  });
  for (int i = 0; i < layers; ++i) model.call(layer, "layers." + std::to_string(i));
  model.call(model.define(BlockRole::kHead, [](const Scope& s, Value x) {
    return emit(Linear{}, {x, weight(s / "table", {5, 4}, Role::kTokenTable)});
  }));
  return model;
}

std::string bug_in(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::logic_error& error) {
    return error.what();
  }
  return "";
}

TEST(Model, CallsNameTheirParametersAndASharedNameTiesThem) {
  const Model model = tied_model(2);
  std::vector<std::pair<std::string, int64_t>> found;
  for (const Parameter& p : model.parameters()) found.emplace_back(p.name, p.offset);
  const decltype(found) want = {
      {"table.weight", 0}, {"layers.0.w.weight", 20}, {"layers.1.w.weight", 36}};
  EXPECT_EQ(found, want);
}

TEST(Model, AbridgedHasOneCallOfEachBlock) {
  EXPECT_EQ(print(tied_model(3).abridged().inlined()), print(tied_model(1).inlined()));
}

TEST(Model, AbridgedHasOneRunOfEachKindOfLayers) {
  Model model;
  model.call(model.define(BlockRole::kEmbedding, [](const Scope& scope, Value ids) {
    return emit(Embedding{},
                {scope.parameter({"table", {5, 4}, 0, false, Role::kTokenTable}), ids});
  }));
  const auto gelu = [](const Scope& /*scope*/, Value x) { return emit(Gelu{}, {x}); };
  const int a = model.define(BlockRole::kLayer, gelu), b = model.define(BlockRole::kLayer, gelu);
  for (const int block : {a, a, a, b, a, a, a, b, a}) model.call(block);
  std::vector<int> kept;
  const Model abridged = model.abridged(2);
  for (const Call& call : abridged.calls()) kept.push_back(call.block);
  EXPECT_EQ(kept, (std::vector{0, a, a, a, b, a}));
}

TEST(Rope, StretchesOnlyTheSlowFrequencies) {
  // Unscaled, they are 1, 0.1, 0.01 and 0.001: 32, 3.2, 0.32 and 0.032 turns in 200 positions.
  const std::vector<float> found = Rope{8, 10000, false, {8, 200, 1, 4}}.frequencies();
  const double kept = (20 / (2 * std::numbers::pi) - 1) / 3;
  EXPECT_FLOAT_EQ(found[0], 1);
  EXPECT_FLOAT_EQ(found[1], 0.1 * kept + 0.1 / 8 * (1 - kept));
  EXPECT_FLOAT_EQ(found[2], 0.01 / 8);
  EXPECT_FLOAT_EQ((Rope{8, 10000, false, {.factor = 2}}.frequencies()[0]), 0.5);
}

TEST(Graph, AWrongTypeNamesTheOpAndTheTypes) {
  Graph graph;
  const Value x = graph.add(Input{Input::Name::kResidual, 4})[0];
  const Value w = weight(Scope(graph), {3, 5}, Role::kProjection);
  EXPECT_TRUE(test::mentions(bug_in([&] { emit(Linear{}, {x, w}); }),
                             "linear: got [tokens, 4] matrix[3, 5]"));
  // A value of one channel is no id, whatever its shape.
  const Value narrow = graph.add(Input{Input::Name::kResidual, 1})[0];
  EXPECT_TRUE(
      test::mentions(bug_in([&] { emit(Embedding{}, {w, narrow}); }), "need a table and ids"));
}

TEST(Graph, TheVerifierBlamesThePassThatBrokeIt) {
  Graph graph = tied_model(1).inlined();
  EXPECT_EQ(bug_in([&] { verify(graph, "inline"); }), "");
  graph.place_on_engine(2);
  EXPECT_TRUE(test::mentions(
      bug_in([&] { verify(graph, "place"); }),
      "after place, `%2: [tokens, 4] = embedding %1 %0 on the engine` is on a side"));
  graph = tied_model(1).inlined();
  graph.type(graph.result).shape = {6};
  EXPECT_TRUE(test::mentions(bug_in([&] { verify(graph, "resize"); }), "breaks its type rule"));
}

}  // namespace
}  // namespace propane::graph
