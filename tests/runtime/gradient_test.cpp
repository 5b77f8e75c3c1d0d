// Each op's gradient, as the host runs it, against finite differences of the plain reference.
#include <gtest/gtest.h>

#include "model/decoder.h"
#include "runtime/reference.h"
#include "support/job.h"

namespace propane::runtime {
namespace {

using namespace graph;

void expect_finite_differences(Model model) {
  Job job(std::move(model), 2, 5);
  const Outcome got = job.run(job.options());
  std::vector<double> weights(job.weights.all().begin(), job.weights.all().end());
  const auto loss = [&] { return reference_loss(job, weights); };
  EXPECT_NEAR(got.loss, loss(), 1e-5);

  const TensorSet want(job.model.parameters());
  for (size_t i = 0; i < weights.size(); ++i) {
    constexpr double kStep = 1e-5;
    const double was = std::exchange(weights[i], weights[i] + kStep);
    const double above = loss();
    weights[i] = was - kStep;
    want.all()[i] = static_cast<float>((above - loss()) / (2 * kStep));
    weights[i] = was;
  }
  const Agreement agreement = compare(got.gradients, want);
  EXPECT_LT(agreement.error, 2e-5) << agreement.worst;
}

// The embedding, a projection and the loss are part of every one.
void expect_op(const std::function<Value(const Scope&, Value)>& body) {
  expect_finite_differences(model_around(12, body));
}

TEST(Gradient, Linear) {
  expect_op([](const Scope& s, Value x) { return linear(s / "w", x, 7); });
}

TEST(Gradient, RmsNorm) {
  for (const int64_t width : {12, 4}) {
    expect_op([&](const Scope& s, Value x) {
      return emit(RmsNorm{0.1F}, {x, weight(s, {width}, Role::kGain)});
    });
  }
}

TEST(Gradient, Rope) {
  expect_op([](const Scope&, Value x) { return emit(Rope{6, 50}, {x}); });
}

TEST(Gradient, Attention) {
  for (const int64_t window : {0, 2}) {
    expect_op([&](const Scope& s, Value x) {
      return emit(Attention{3, {window}}, {x, linear(s / "k", x, 6), linear(s / "v", x, 6)});
    });
  }
}

TEST(Gradient, ShortConv) {
  expect_op([](const Scope& s, Value x) {
    return emit(ShortConv{}, {x, weight(s, {3, 12}, Role::kFilter)});
  });
}

TEST(Gradient, Mul) {
  expect_op([](const Scope& s, Value x) { return x * linear(s / "w", x, 12) * x; });
}

TEST(Gradient, SwiGlu) {
  expect_op([](const Scope& s, Value x) { return emit(SwiGlu{}, {x, linear(s / "up", x, 12)}); });
}

TEST(Gradient, Gelu) {
  expect_op([](const Scope&, Value x) { return emit(Gelu{}, {emit(Scale{2}, {x})}); });
  expect_op([](const Scope&, Value x) { return emit(Gelu{true}, {emit(Scale{2}, {x})}); });
}

TEST(Gradient, ReluSquared) {
  expect_op([](const Scope&, Value x) { return emit(ReluSquared{}, {x}); });
}

TEST(Gradient, CenterAndBias) {
  expect_op([](const Scope& s, Value x) {
    return emit(Center{}, {emit(Bias{}, {x, weight(s, {12}, Role::kBias)})});
  });
}

TEST(Gradient, AddAndScaleOfAValueUsedThrice) {
  expect_op([](const Scope&, Value x) { return (x + x) + emit(Scale{-0.3F}, {x}); });
}

TEST(Gradient, SplitAndConcatWithAPartLeftOutAndOneRepeated) {
  expect_op([](const Scope&, Value x) {
    const Values parts = x.graph->add(Split{{3, 4, 5}}, {x});
    return emit(Concat{}, {parts[2], parts[0], parts[2]});
  });
}

TEST(Gradient, WholeModelsAndTheirAdapters) {
  using model::Architecture;
  for (const Architecture kind :
       {Architecture::kLlama, Architecture::kQwen3, Architecture::kGpt2}) {
    const bool llama = kind == Architecture::kLlama, gpt2 = kind == Architecture::kGpt2;
    const model::Config config{.architecture = kind,
                               .vocab_size = 11,
                               .dim = 8,
                               .hidden = 7,
                               .layers = 2,
                               .heads = gpt2 ? 2 : 4,
                               .kv_heads = 2,
                               .head_dim = 4,
                               .max_positions = 6,
                               .tied = !llama,
                               .residual_scale = llama ? 0.5F : 1,
                               .qkv_bias = llama,
                               .output_bias = llama,
                               .mlp_bias = llama};
    expect_finite_differences(model::build_decoder(config));
    model::Lora lora = lora_on_all(config);
    expect_finite_differences(model::build_decoder(config, lora));
    lora.tokens = {0, 3, 4, 10};
    expect_finite_differences(model::build_decoder(config, lora));
  }
}

}  // namespace
}  // namespace propane::runtime
