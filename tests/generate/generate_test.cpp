#include "generate/generate.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "generate/sampler.h"
#include "model/decoder.h"
#include "model/weights.h"
#include "runtime/decoder.h"
#include "support/messages.h"
#include "support/small_model.h"

namespace propane::generate {
namespace {

using Ids = std::vector<int32_t>;

TEST(Sampler, FollowsTheSoftmaxAtItsTemperature) {
  // At a temperature of 2, the odds are 1 : 0 : 3 : 6.
  const std::array logits = {100.0F, -1e30F, 100 + std::log(9.0F), 100 + std::log(36.0F)};
  const std::array odds = {0.1, 0.0, 0.3, 0.6};
  constexpr int kDraws = 20'000;
  std::array<double, 4> counts{};
  Sampler sampler(2, 1);
  for (int i = 0; i < kDraws; ++i) ++counts.at(sampler.pick(logits));
  for (size_t i = 0; i < odds.size(); ++i) {
    EXPECT_NEAR(counts[i] / kDraws, odds[i], 4 * std::sqrt(odds[i] * (1 - odds[i]) / kDraws));
  }
  EXPECT_EQ(Sampler(1e-300, 1).pick(logits), 3);
  EXPECT_EQ(Sampler(0, 1).pick(std::array{1.0F, 2.0F, 2.0F}), 1);
  EXPECT_TRUE(test::refuses([&] { sampler.pick(std::array{1.0F, NAN}); }, "not finite"));
}

Ids kept(std::span<const float> logits, double temperature, int64_t top_k, double top_p) {
  Sampler sampler(temperature, 0, top_k, top_p);
  Ids ids;
  for (const Sampler::Candidate& candidate : sampler.candidates(logits))
    ids.push_back(candidate.id);
  std::ranges::sort(ids);
  return ids;
}

TEST(Sampler, KeepsTheTopKAndThenTheTopP) {
  // Odds of 1 : 8 : 2 : 4 : 2, of 17.
  const std::array logits = {0.0F, std::log(8.0F), std::log(2.0F), std::log(4.0F), std::log(2.0F)};
  EXPECT_EQ(kept(logits, 1, 2, 1), (Ids{1, 3}));
  EXPECT_EQ(kept(logits, 1, 3, 1), (Ids{1, 2, 3, 4})) << "a tie with the kth stays";
  EXPECT_EQ(kept(logits, 1, 99, 1), (Ids{0, 1, 2, 3, 4}));
  EXPECT_EQ(kept(logits, 1, 0, 0), Ids{1});
  EXPECT_EQ(kept(logits, 1, 0, 0.47), Ids{1});
  EXPECT_EQ(kept(logits, 1, 0, 0.48), (Ids{1, 3}));
  EXPECT_EQ(kept(logits, 1, 2, 0.66), Ids{1}) << "8 of the 12 that top-k left";
  EXPECT_EQ(kept(logits, 0.5, 0, 0.71), Ids{1}) << "64 of 89 at this temperature";
  EXPECT_EQ(kept(std::array{1.0F, 1.0F, 1.0F}, 1, 0, 0).size(), 1);
}

class Decoding : public testing::Test {
 protected:
  static model::Config config() {
    model::Config config = test::small_config();
    config.architecture = model::Architecture::kQwen3;
    config.tied = false;
    config.init_std = 0.3F;  // So that the next token depends on far more than the last.
    return config;
  }

  Decoding() { model::initialize(config(), model_.parameters(), 1, weights_.all()); }

  Ids run(const Ids& prompt, const Settings& settings) {
    runtime::Decoder decoder(model_, weights_, settings.capacity_for(std::ssize(prompt)));
    Generator generator(decoder, settings);
    return generator.run(prompt, settings.max_tokens, [](int32_t) { return true; }).ids;
  }

  int32_t next_afresh(std::span<const int32_t> tokens) {
    runtime::Decoder decoder(model_, weights_, std::ssize(tokens));
    return Sampler(0, 0).pick(decoder.feed(tokens));
  }

  graph::Model model_ = model::build_decoder(config());
  runtime::TensorSet weights_{model_.parameters()};
};

TEST_F(Decoding, WithTheCacheEqualsAfresh) {
  Ids tokens = {3, 200, 17, 17, 90};
  for (const int32_t id : run(tokens, {.max_tokens = 70, .temperature = 0})) {
    ASSERT_EQ(id, next_afresh(tokens)) << "at " << tokens.size();
    tokens.push_back(id);
  }
  EXPECT_EQ(tokens.size(), 75);
}

TEST_F(Decoding, StartsAgainFromHalfOfAFullContext) {
  Ids tokens = {9, 8, 7, 6, 5, 4, 3, 2};
  const Ids made = run(tokens, {.max_tokens = 6, .temperature = 0, .context = 6});
  const std::array<size_t, 6> seen = {6, 3, 4, 5, 6, 3};
  for (size_t i = 0; i < seen.size(); ++i) {
    EXPECT_EQ(made.at(i), next_afresh(std::span(tokens).last(seen[i]))) << i;
    tokens.push_back(made[i]);
  }
}

TEST_F(Decoding, ReadsOnlyWhatAPromptDoesNotShareWithTheLast) {
  const Settings greedy{.max_tokens = 5, .temperature = 0};
  runtime::Decoder decoder(model_, weights_, 40);
  Generator generator(decoder, greedy);
  const auto reused = [&](const Ids& prompt) {
    const Continuation made = generator.run(prompt, 5, [](int32_t) { return true; });
    EXPECT_EQ(made.ids, run(prompt, greedy));
    return made.reused_tokens;
  };
  Ids prompt = {3, 200, 17, 17, 90};
  EXPECT_EQ(reused(prompt), 0);
  EXPECT_EQ(reused(prompt), 4);
  for (const int32_t id : run(prompt, greedy)) prompt.push_back(id);
  prompt.insert(prompt.end(), {1, 2, 3});
  EXPECT_EQ(reused(prompt), 9) << "all but the last token made, which was never read";
  prompt[2] = 18;
  EXPECT_EQ(reused(prompt), 2);
  decoder.reset();
  EXPECT_EQ(reused(prompt), 0);
}

TEST_F(Decoding, RepeatsForOneSeedOnly) {
  const Ids first = run({1}, {.max_tokens = 20, .temperature = 1, .seed = 1});
  EXPECT_EQ(run({1}, {.max_tokens = 20, .temperature = 1, .seed = 1}), first);
  EXPECT_NE(run({1}, {.max_tokens = 20, .temperature = 1, .seed = 2}), first);
}

}  // namespace
}  // namespace propane::generate
