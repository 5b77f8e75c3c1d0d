#include <gtest/gtest.h>

#include <algorithm>
#include <numbers>

#include "graph/autodiff.h"
#include "graph/model.h"
#include "support/graphs.h"

namespace propane::graph {
namespace {

Model tied_model(int layers) {
  Model model;
  model.call(model.define("embedding", [](const Scope& s, Value ids) {
    return emit(Embedding{}, {(s / "table").weight({5, 4}), ids});
  }));
  const int layer = model.define("layer", [](const Scope& s, Value x) {
    emit(Scale{2}, {x});  // Dead.
    return x + emit(Linear{}, {x, (s / "w").weight({4, 4})});
  });
  for (int i = 0; i < layers; ++i) model.call(layer, "layers." + std::to_string(i));
  model.call(model.define("head", [](const Scope& s, Value x) {
    return emit(Linear{}, {x, (s / "table").weight({5, 4})});
  }));
  return model;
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
  EXPECT_EQ(test::print(tied_model(3).abridged().inlined()), test::print(tied_model(1).inlined()));
}

TEST(Autodiff, AccumulatesEveryUseOfAWeightInReverseOrder) {
  const Graph graph = differentiate(attach_loss(tied_model(2).inlined()));
  std::vector<std::pair<int64_t, int>> found;
  for (const Node& node : graph.nodes()) {
    if (const auto* op = std::get_if<Accumulate>(&node.op)) {
      found.emplace_back(op->offset, node.origin.call);
      EXPECT_TRUE(node.origin.backward);
      EXPECT_TRUE(find_gradients(graph)[node.inputs[0]]);
    }
  }
  EXPECT_EQ(found, (decltype(found){{0, 3}, {36, 2}, {20, 1}, {0, 0}}));
  EXPECT_FALSE(find_gradients(graph)[graph.result]);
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

TEST(Graph, DropsOnlyDeadNodes) {
  const Graph before = differentiate(attach_loss(tied_model(2).inlined()));
  const Graph after = drop_dead_nodes(before);
  EXPECT_EQ(after.nodes().size(), before.nodes().size() - 2);
  EXPECT_TRUE(std::ranges::none_of(after.nodes(), [](const Node& n) { return is<Scale>(n.op); }));
}

TEST(Graph, AWrongShapeNamesTheOpAndTheShapes) {
  Graph graph;
  const Value x = graph.add(Input{Input::Kind::kActivation, 4})[0];
  try {
    emit(Linear{}, {x, graph.add(Weight{0, {3, 5}})[0]});
    FAIL();
  } catch (const std::logic_error& error) {
    EXPECT_NE(std::string(error.what()).find("linear: got [-1, 4] [3, 5]"), std::string::npos);
  }
}

}  // namespace
}  // namespace propane::graph
