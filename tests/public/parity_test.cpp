// Against values that tests/peers/reference.py recorded from transformers and PyTorch.
#include <gtest/gtest.h>

#include <cmath>

#include "base/rng.h"
#include "commands/train_options.h"
#include "formats/hf_folder.h"
#include "generate/generate.h"
#include "model/config_json.h"
#include "model/decoder.h"
#include "support/job.h"
#include "support/metrics.h"

namespace propane::commands {
namespace {

// As in reference.py.
constexpr int64_t kSteps = 8, kRows = 3, kSeq = 48;
constexpr double kLearningRate = 2e-3;
constexpr size_t kSketchSize = 32;
constexpr uint64_t kWeightSeed = 1, kTokenSeed = 2, kSignSeed = 3;

struct Reference {
  explicit Reference(const char* name)
      : json(Json::parse(test::read(PROPANE_SOURCE_DIR "/tests/public/reference.json"), "",
                         "")[name]),
        config(model::parse_config(json["config"].dump(), name)),
        model(model::build_decoder(config)),
        weights(model.parameters()) {
    const std::vector<std::string> names = json["sketches"].keys();
    for (const graph::Parameter& parameter : model.parameters()) {
      Rng rng(kWeightSeed, std::find(names.begin(), names.end(), parameter.name) - names.begin());
      for (float& weight : weights[parameter]) {
        const double u = rng.uniform();
        weight = static_cast<float>(parameter.shape.rank() == 1 ? u + 0.5 : (u - 0.5) * 0.4);
      }
    }
    Rng rng(kTokenSeed);
    while (std::ssize(tokens) <= kSteps * kRows * kSeq) {
      tokens.push_back(
          static_cast<int32_t>((tokens.back() * 3UL + rng.below(4)) % config.vocab_size));
    }
  }

  Json json;
  model::Config config;
  graph::Model model;
  runtime::TensorSet weights;
  std::vector<int32_t> tokens = {0};
};

// Estimates the relative L2 error from a count sketch of the reference.
double sketched_error(std::span<const float> gradient, const Json& reference) {
  std::vector<double> sketch(kSketchSize);
  Rng rng(kSignSeed);
  for (const float value : gradient) {
    const uint64_t bits = rng.next();
    sketch[bits % kSketchSize] += bits >> 63 != 0 ? -value : value;
  }
  double error = 0;
  double size = 0;
  const std::vector<Json> want = reference.items();
  for (size_t i = 0; i < kSketchSize; ++i) {
    error += std::pow(sketch[i] - want.at(i).number(), 2);
    size += std::pow(want[i].number(), 2);
  }
  return std::sqrt(error / size);
}

struct Variant {
  std::string name;
  DeviceOptions device;
  double loss_bound = 0.02;
  double gradient_bound = 0.05;
};

std::vector<Variant> variants() {
  std::vector<Variant> all = {
      {"fp32", {.kind = DeviceKind::kCpu, .precision = Precision::kF32}, 1e-3, 1e-3},
      {"bf16", {.kind = DeviceKind::kCpu, .precision = Precision::kBF16}},
      {"int16", {.kind = DeviceKind::kCpu, .precision = Precision::kInt16}, 1e-3, 2e-3},
  };
  for (const compiler::Plan plan : compiler::kEnginePlans) {
    std::string name = fmt::format("emu_{}", plan.name);
    std::replace(name.begin(), name.end(), '-', '_');
    all.push_back({name, {.kind = DeviceKind::kEmu, .plan = plan}});
  }
  return all;
}

constexpr const char* kCases[] = {"llama_tied", "qwen3_untied"};

class Parity : public testing::TestWithParam<Variant> {};

TEST_P(Parity, EachGradient) {
  for (const char* name : kCases) {
    Reference reference(name);
    Device device(GetParam().device, ignore_notice);
    runtime::WeightStore weights(reference.model, reference.weights);
    const auto session =
        device.open(weights, device.request(compiler::Goal::kGradients, kRows, kSeq));
    const std::span<const int32_t> tokens = reference.tokens;
    session->begin_step(session->initial_loss_scale());
    session->accumulate({tokens.first(kRows * kSeq), tokens.subspan(1, kRows * kSeq)});
    ASSERT_FALSE(session->finish_step().overflowed());
    const runtime::TensorSet gradients = gradients_of(*session);
    const Json sketches = reference.json["sketches"];
    ASSERT_EQ(sketches.keys().size(), gradients.parameters().size());
    for (const graph::Parameter& parameter : gradients.parameters()) {
      EXPECT_LE(sketched_error(gradients[parameter], sketches[parameter.name]),
                GetParam().gradient_bound)
          << name << ' ' << parameter.name;
    }
  }
}

TEST_P(Parity, EightSteps) {
  for (const char* name : kCases) {
    const Reference reference(name);
    test::Scratch scratch;
    formats::write_hf_folder(scratch / "model", reference.config, reference.model.parameters(),
                             reference.weights.all(), {});
    const std::vector<uint16_t> narrow(reference.tokens.begin(), reference.tokens.end());
    train_model({.model = scratch / "model",
                 .data = scratch.write("tokens.bin", test::raw(narrow)),
                 .out = scratch / "out",
                 .device = GetParam().device,
                 .settings = {.batch_size = kRows,
                              .schedule = {.peak = kLearningRate, .decay = train::Decay::kConstant},
                              .shuffle = false},
                 .steps = kSteps,
                 .seq_len = kSeq,
                 .val_fraction = 0});
    const std::vector<Json> lines = test::read_metrics(scratch / "out");
    ASSERT_EQ(std::ssize(lines), kSteps);
    for (int64_t i = 0; i < kSteps; ++i) {
      SCOPED_TRACE(fmt::format("{}, step {}", name, i + 1));
      const double norm = reference.json["grad_norms"].items()[i].number();
      EXPECT_NEAR(lines[i]["grad_norm"].number(), norm, GetParam().gradient_bound * norm);
      EXPECT_NEAR(lines[i]["loss"].number(), reference.json["losses"].items()[i].number(),
                  GetParam().loss_bound);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, Parity, testing::ValuesIn(variants()),
                         [](const auto& variant) { return variant.param.name; });

TEST(Generation, GreedyEqualsTransformers) {
  for (const char* name : kCases) {
    const Reference reference(name);
    const Json want = reference.json["greedy"];
    const int64_t count = std::ssize(want.items());
    runtime::WeightStore weights(reference.model, reference.weights);
    generate::Decoder decoder(weights, {.capacity = kSeq + count});
    generate::Continuation made;
    generate::Generator(decoder).run(
        {{.prompt = {reference.tokens.begin(), reference.tokens.begin() + kSeq},
          .settings = {.max_tokens = count, .temperature = 0},
          .on_done = [&](generate::Continuation done) { made = std::move(done); }}});
    std::vector<int32_t> ids;
    for (const Json& id : want.items()) ids.push_back(static_cast<int32_t>(id.integer()));
    EXPECT_EQ(made.ids, ids) << name;
  }
}

// nanoGPT's README gives these flags for a CPU, and a loss of 1.88 for its own model.
void expect_on_shakespeare(train::Optimizer optimizer, std::optional<double> rate, int64_t steps,
                           double most) {
  const std::filesystem::path text = test::shared_folder() / "data/tinyshakespeare.txt";
  if (!exists(text)) GTEST_SKIP() << text << " is absent";
  const test::Scratch scratch;
  const TrainResult result = train_model({
      .model = "tiny",
      .data = text,
      .out = scratch.path(),
      .device = {.kind = DeviceKind::kCpu},
      .settings = {.batch_size = 12,
                   .schedule = {.peak = rate, .warmup = 100},
                   .optimizer = optimizer,
                   .eval_every = 0},
      .steps = steps,
      .seq_len = 64,
  });
  fmt::print("validation loss {:.4f}\n", *result.progress.val_loss);
  EXPECT_LE(*result.progress.val_loss, most);
}

TEST(SlowRecipe, NanoGptOnShakespeare) {
  expect_on_shakespeare(train::Optimizer::kAdamW, 1e-3, 2000, 1.70);
}

TEST(SlowRecipe, MuonNeedsHalfTheSteps) {
  expect_on_shakespeare(train::Optimizer::kMuon, std::nullopt, 1000, 1.66);
}

}  // namespace
}  // namespace propane::commands
