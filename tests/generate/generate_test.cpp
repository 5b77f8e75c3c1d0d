#include "generate/generate.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "generate/decoder.h"
#include "generate/generation_config.h"
#include "generate/sampler.h"
#include "model/decoder.h"
#include "model/weights.h"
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

Ids kept(std::span<const float> logits, double temperature, int64_t top_k, double top_p,
         double min_p = 0) {
  Sampler sampler(temperature, 0, top_k, top_p, min_p);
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
  EXPECT_EQ(kept(logits, 1, 0, 1, 0.3), (Ids{1, 3}));
  EXPECT_EQ(kept(logits, 0.5, 0, 1, 0.3), Ids{1}) << "16 to 64 at this temperature";
}

TEST(Sampler, PenalizesEachSeenTokenOnce) {
  std::vector<float> penalized;
  penalize_repeats(std::array{4.0F, -4.0F, 4.0F}, Ids{0, 1, 0}, 2, penalized);
  EXPECT_EQ(penalized, (std::vector{2.0F, -8.0F, 4.0F}));
}

Decoding choose(const std::string& fields, const Request& request = {}) {
  return choose_decoding(request, Json::parse("{" + fields + "}", "file", "correct it"), 256);
}

TEST(GenerationConfig, GivesWhatNoFlagDoes) {
  const std::string qwen = R"("do_sample": true, "temperature": 0.7, "top_k": 20, "top_p": 0.8,
      "min_p": 0.1, "repetition_penalty": 1.1, "max_new_tokens": 2048, "stop_strings": "x")";
  const auto values = [](const Decoding& decoding) {
    const Settings& s = decoding.settings;
    return std::tuple(s.temperature, s.top_k, s.top_p, s.min_p, s.repetition_penalty, s.max_tokens);
  };
  EXPECT_EQ(values(choose(qwen)), std::tuple(0.7, 20, 0.8, 0.1, 1.1, 2048));
  EXPECT_EQ(values(choose(qwen, {.max_tokens = 3, .top_k = 0, .repetition_penalty = 1})),
            std::tuple(0.7, 0, 0.8, 0.1, 1, 3));
  EXPECT_EQ(choose(qwen).stops, std::vector<std::string>{"x"});
  EXPECT_EQ(choose(qwen, {.stops = {"y"}}).stops, std::vector<std::string>{"y"});
  EXPECT_EQ(values(choose(R"("eos_token_id": 2)")), std::tuple(0.8, 0, 1, 0, 1, 256));
  EXPECT_EQ(values(choose(R"("do_sample": true)")), std::tuple(1, 50, 1, 0, 1, 256));
}

TEST(GenerationConfig, IsGreedyWithoutDoSampleUnlessAFlagSamples) {
  EXPECT_EQ(choose(R"("temperature": 0.6)").settings.temperature, 0);
  EXPECT_EQ(choose(R"("do_sample": false)").settings.temperature, 0);
  EXPECT_EQ(choose(R"("temperature": 0.6)", {.top_p = 0.9}).settings.temperature, 0.6);
}

TEST(GenerationConfig, CountsThePromptInMaxLength) {
  EXPECT_EQ(choose(R"("max_length": 30)").max_tokens_after(10), 20);
  EXPECT_EQ(choose(R"("max_length": 4096)").max_tokens_after(10), 256);
  EXPECT_EQ(choose(R"("max_length": 30)", {.max_tokens = 99}).max_tokens_after(10), 99);
  EXPECT_EQ(choose(R"("max_length": 20)").max_tokens_after(10), 256) << "an old default";
}

TEST(GenerationConfig, RefusesOnlyWhatWouldChangeTheText) {
  EXPECT_TRUE(test::refuses([] { choose(R"("num_beams": 4)"); }, "num_beams is 4"));
  EXPECT_TRUE(test::refuses([] { choose(R"("suppress_tokens": [3])"); }, "does not implement"));
  EXPECT_TRUE(test::refuses([] { choose(R"("do_sample": true, "top_p": 7)"); }, "top_p is 7"));
  const std::string typical = R"("do_sample": true, "typical_p": 0.5)";
  EXPECT_TRUE(test::refuses([&] { choose(typical); }, "typical_p is 0.5"));
  EXPECT_NO_THROW(choose(typical, {.temperature = 0}));
  EXPECT_NO_THROW(choose(R"("num_beams": 1, "typical_p": 1.0, "bad_words_ids": null)"));
}

class Generating : public testing::Test {
 protected:
  static model::Config config() {
    model::Config config = test::small_config();
    config.architecture = model::Architecture::kQwen3;
    config.tied = false;
    config.init_std = 0.3F;  // So that the next token depends on far more than the last.
    return config;
  }

  Generating() {
    model::read_all(model_.parameters(), model::random_weights(config(), 1), weights_.all());
  }

  static std::vector<Continuation> run_all(Generator& generator, std::vector<Job> jobs) {
    std::vector<Continuation> made(jobs.size());
    for (size_t i = 0; i < jobs.size(); ++i)
      jobs[i].on_done = [&made, i](Continuation done) { made[i] = std::move(done); };
    generator.run(std::move(jobs));
    return made;
  }

  Ids run(const Ids& prompt, const Settings& settings) {
    Decoder decoder(store_, {.capacity = settings.capacity_for(std::ssize(prompt))});
    Generator generator(decoder);
    return run_all(generator, {{prompt, settings}})[0].ids;
  }

  int32_t next_afresh(std::span<const int32_t> tokens) {
    Decoder decoder(store_, {.capacity = std::ssize(tokens)});
    return Sampler(0, 0).pick(decoder.feed(tokens));
  }

  graph::Model model_ = model::build_decoder(config());
  runtime::TensorSet weights_{model_.parameters()};
  runtime::WeightStore store_{model_, weights_};
};

TEST_F(Generating, WithTheCacheEqualsAfresh) {
  Ids tokens = {3, 200, 17, 17, 90};
  for (const int32_t id : run(tokens, {.max_tokens = 70, .temperature = 0})) {
    ASSERT_EQ(id, next_afresh(tokens)) << "at " << tokens.size();
    tokens.push_back(id);
  }
  EXPECT_EQ(tokens.size(), 75);
}

TEST_F(Generating, StartsAgainFromHalfOfAFullContext) {
  Ids tokens = {7, 6, 5, 4, 3, 2};
  const Ids made = run(tokens, {.max_tokens = 6, .temperature = 0, .context = 6});
  const std::array<size_t, 6> seen = {6, 3, 4, 5, 6, 3};
  for (size_t i = 0; i < seen.size(); ++i) {
    EXPECT_EQ(made.at(i), next_afresh(std::span(tokens).last(seen[i]))) << i;
    tokens.push_back(made[i]);
  }
}

TEST_F(Generating, ReadsOnlyWhatAPromptDoesNotShareWithTheLast) {
  const Settings greedy{.max_tokens = 5, .temperature = 0};
  Decoder decoder(store_, {.capacity = 40});
  Generator generator(decoder);
  const auto reused = [&](const Ids& prompt, bool goes_on) {
    const Continuation made = run_all(generator, {{prompt, greedy, goes_on}})[0];
    EXPECT_EQ(made.ids, run(prompt, greedy));
    return made.reused_tokens;
  };
  Ids prompt = {3, 200, 17, 17, 90};
  const auto add_turn = [&] {
    for (const int32_t id : run(prompt, greedy)) prompt.push_back(id);
    prompt.insert(prompt.end(), {1, 2, 3});
  };
  EXPECT_EQ(reused(prompt, false), 0);
  EXPECT_EQ(reused(prompt, false), 4);
  add_turn();
  EXPECT_EQ(reused(prompt, false), 4) << "what prefill wrote";
  add_turn();
  EXPECT_EQ(reused(prompt, true), 17) << "all but the last token made, which was never read";
  prompt[2] = 18;
  EXPECT_EQ(reused(prompt, false), 2);
}

// The prompts share a beginning that is longer than one step's prefill, and end at different times.
TEST_F(Generating, GivesAJobInABatchTheIdsThatItGetsAlone) {
  Ids start(300);
  for (size_t i = 0; i < start.size(); ++i) start[i] = static_cast<int32_t>(i * i % 251);
  std::vector<Job> jobs;
  for (int32_t i = 0; i < 11; ++i) {
    Ids prompt = i == 4 ? Ids{} : start;
    prompt.insert(prompt.end(), 1 + i % 3, i + 1);
    jobs.push_back({prompt,
                    {.max_tokens = i * 5 % 13,
                     .temperature = i % 2 == 0 ? 0 : 0.9,
                     .repetition_penalty = i % 3 == 0 ? 1.3 : 1,
                     .seed = i}});
  }
  Decoder decoder(store_, {.capacity = 8, .sequences = 3});
  Generator generator(decoder);
  const std::vector<Continuation> made = run_all(generator, jobs);
  for (size_t i = 0; i < jobs.size(); ++i) {
    EXPECT_EQ(std::ssize(made[i].ids), jobs[i].settings.max_tokens);
    EXPECT_EQ(made[i].ids, run(jobs[i].prompt, jobs[i].settings)) << i;
    EXPECT_EQ(made[i].reused_tokens, i < 2 || i == 4 ? 0 : 300) << i;
  }
}

TEST_F(Generating, GrowsItsCacheAndFreesThePlaceOfAJobThatStops) {
  const Settings greedy{.max_tokens = 30, .temperature = 0};
  Decoder decoder(store_, {.capacity = 4, .sequences = 2});
  Generator generator(decoder, 1000);
  Ids made;
  generator.start({.prompt = {1, 2, 3}, .settings = greedy, .on_done = [&](Continuation done) {
                     made = std::move(done.ids);
                   }});
  generator.step();
  generator.step();
  generator.step();
  EXPECT_EQ(decoder.capacity(), 8);
  generator.start({.prompt = Ids(600, 7), .settings = greedy, .should_stop = [] { return true; }});
  EXPECT_FALSE(generator.has_room());
  generator.step();
  EXPECT_TRUE(generator.has_room());
  EXPECT_EQ(decoder.position(1), 256);
  while (!generator.is_idle()) generator.step();
  EXPECT_EQ(made, run({1, 2, 3}, greedy));
}

TEST_F(Generating, EndsATextThatTheMemoryCannotHold) {
  const auto fits = [&](uint64_t bytes) {
    return !device::plan_generation(model_, {.cache_capacity = 100}, {.memory_bytes = bytes}, 0,
                                    true)
                .refusal;
  };
  uint64_t bytes = uint64_t{1} << 30;
  for (uint64_t step = bytes / 2; step > 0; step /= 2) bytes -= fits(bytes - step) ? step : 0;
  std::string notice;
  Decoder decoder(store_, {.capacity = 40,
                           .target = {.memory_bytes = bytes},
                           .notify = [&](const std::string& text) { notice = text; }});
  Generator generator(decoder, 1000);
  Ids made;
  generator.start({.prompt = {5},
                   .settings = {.max_tokens = 200, .temperature = 0},
                   .on_done = [&](Continuation done) { made = std::move(done.ids); }});
  while (!generator.is_idle()) generator.step();
  // Beside the first cache there is room for 60 tokens, though not for 80.
  EXPECT_EQ(made, run({5}, {.max_tokens = 60, .temperature = 0}));
  EXPECT_TRUE(test::mentions(notice, "a text ends at 61 tokens"));
}

TEST_F(Generating, FailsOnlyTheJobWhoseLogitsAreNotFinite) {
  weights_[model_.parameters().front()][0] = NAN;  // It is in the embedding of token 0.
  const Settings greedy{.max_tokens = 5, .temperature = 0};
  Decoder decoder(store_, {.capacity = 9, .sequences = 2});
  Generator generator(decoder);
  int failures = 0;
  const Job bad{.prompt = {4, 0},
                .settings = greedy,
                .on_error = [&](const std::exception_ptr& /*failure*/) { ++failures; }};
  const std::vector<Continuation> made =
      run_all(generator, {{{4, 1}, greedy}, bad, {{4, 2}, greedy}});
  EXPECT_EQ(failures, 1);
  EXPECT_EQ(made[0].ids, run({4, 1}, greedy));
  EXPECT_EQ(made[2].ids, run({4, 2}, greedy));
  EXPECT_TRUE(test::refuses([&] { run({0}, greedy); }, "not finite"));
}

TEST_F(Generating, RepeatsForOneSeedOnly) {
  const Ids first = run({1}, {.max_tokens = 20, .temperature = 1, .seed = 1});
  EXPECT_EQ(run({1}, {.max_tokens = 20, .temperature = 1, .seed = 1}), first);
  EXPECT_NE(run({1}, {.max_tokens = 20, .temperature = 1, .seed = 2}), first);
}

}  // namespace
}  // namespace propane::generate
