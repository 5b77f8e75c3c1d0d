// What ggml leaves in the cache, against the host's own prefill. $PROPANE_GPU_DEVICE chooses the
// device, which is ggml's CPU backend by default.
#include "gpu/prefill.h"

#include <gtest/gtest.h>

#include <cmath>

#include "model/decoder.h"
#include "support/job.h"
#include "support/messages.h"

namespace propane::gpu {
namespace {

using namespace runtime;
using model::Architecture;

const int kDefaultDevice = setenv("PROPANE_GPU_DEVICE", "CPU", 0);

constexpr int64_t kSlots = 384, kTokens = 300;

std::vector<float> contents(const KvCache& cache, int layer, int sequence) {
  std::vector<float> values(cache.shape(layer).elements());
  cache.read(layer, {sequence, 0}, kernels::Matrix::of(values, kSlots));
  return values;
}

void expect_hosts_cache(const model::Config& config, const model::Lora& lora = {}) {
  Job job(model::build_decoder(config, lora), 1, kTokens);
  WeightStore& weights = job.store();
  const compiler::Schedule schedule =
      compile(job.model,
              device::decide(
                  job.model,
                  {.goal = compiler::Goal::kCache, .seq = kTokens, .cache_capacity = kSlots}, {}));
  KvCache want(schedule.caches, 1, DType::kF32, nullptr);
  const Place start;
  ASSERT_TRUE(Executable(schedule, weights, nullptr, &want)
                  .run({.tokens = job.tokens, .seq = kTokens, .places = {&start, 1}}));

  const auto emulator = engine::make_emulator(target::find_chip("m4"), engine::Numerics::kFaithful);
  Prefill prefill(weights, "test");
  for (const std::string_view home : {"fp32", "fp16", "surfaces"}) {
    KvCache got(schedule.caches, 3, home == "fp32" ? DType::kF32 : DType::kF16,
                home == "surfaces" ? emulator.get() : nullptr);
    int64_t position = 0;
    // The runs are shorter and longer than a window or a filter, and take each kind of matmul.
    for (const int64_t count : {1, 1, 5, 256, 37}) {
      ASSERT_TRUE(prefill.run(std::span(job.tokens).subspan(position, count), got, {1, position}));
      position += count;
    }
    for (int layer = 0; layer < want.layers(); ++layer) {
      const std::vector<float> ours = contents(got, layer, 1), hosts = contents(want, layer, 0);
      for (const int other : {0, 2})
        ASSERT_TRUE(contents(got, layer, other) == std::vector<float>(ours.size())) << home;
      const int64_t width = std::ssize(ours) / kSlots;
      for (int64_t slot = 0; slot < kSlots; ++slot) {
        double error = 0, length = 0;
        for (int64_t i = slot * width; i < (slot + 1) * width; ++i) {
          error += std::pow(ours[i] - hosts[i], 2);
          length += std::pow(hosts[i], 2);
        }
        // A free slot has a length of 0, and so must stay as it was.
        ASSERT_LE(std::sqrt(error), 0.01 * std::sqrt(length))
            << home << ", layer " << layer << ", slot " << slot;
      }
    }
  }
}

// Heads of 12 are padded on a surface, and have no flash attention on a GPU. Heads of 64 have.
class Heads : public testing::TestWithParam<int64_t> {
 protected:
  static model::Config with_heads(model::Config config) {
    config.head_dim = GetParam();
    config.max_positions = kSlots;
    return config;
  }
};
INSTANTIATE_TEST_SUITE_P(Prefill, Heads, testing::Values(12, 64));

TEST_P(Heads, WithNormsOfTheirOwn) { expect_hosts_cache(with_heads(awkward_config())); }

TEST_P(Heads, WithWindows) {
  expect_hosts_cache(with_heads(awkward_config(Architecture::kGemma3)));
}

TEST_P(Heads, WithAdaptersBiasesAndScaledRope) {
  model::Config config = with_heads(awkward_config());
  config.architecture = Architecture::kLlama;
  config.qkv_bias = true;
  config.rope_scaling = graph::RopeScaling::yarn(4, 64);
  model::Lora lora = lora_on_all(config);
  lora.tokens = {70, 3, 41};
  expect_hosts_cache(config, lora);
}

TEST(Prefill, WithLearnedPositionsAndLayerNorms) {
  model::Config config = awkward_gpt2();
  config.max_positions = kTokens;
  expect_hosts_cache(config);
}

TEST(Prefill, WithConvolutions) { expect_hosts_cache(awkward_config(Architecture::kLfm2)); }

TEST(Prefill, RefusesAnOpThatItCannotLower) {
  const auto doubled = [](const graph::Scope& s, graph::Value x) {
    const graph::Value wide = emit(graph::Concat{}, {x, x});
    return linear(s / "o", emit(graph::Attention{8}, {wide, wide, wide}), 8);
  };
  Job job(model_around(8, doubled), 1, 4);
  const Prefill prefill(job.store(), "doubling");
  EXPECT_TRUE(test::refuses([&] { return prefill.memory_need(kSlots, 1); },
                            "cannot run the op concat of this doubling model; use"));
}

TEST(Prefill, NeedsTwoBytesAWeightOfTheLayersAndNoTable) {
  const auto need = [](int64_t layers, int64_t words) {
    model::Config config = awkward_config();
    config.layers = layers;
    config.vocab_size = words;
    Job job(model::build_decoder(config, model::Lora{}), 1, 4);
    return std::pair(static_cast<double>(Prefill(job.store(), "").memory_need(64, 1)),
                     static_cast<double>(total_elements(job.model.frozen())));
  };
  const auto [few_bytes, few] = need(4, 101);
  const auto [many_bytes, many] = need(24, 101);
  EXPECT_NEAR((many_bytes - few_bytes) / (many - few), 2, 0.1);
  EXPECT_GT(few_bytes, 2 * few);
  EXPECT_EQ(need(4, 5000).first, few_bytes);
}

}  // namespace
}  // namespace propane::gpu
