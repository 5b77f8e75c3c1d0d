// Cached decoding, on every pairing of host and engine, against the model run afresh.
#include "generate/decoder.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/error.h"
#include "compiler/pipeline.h"
#include "compiler/summary.h"
#include "mil/parser.h"
#include "model/decoder.h"
#include "support/files.h"
#include "support/job.h"
#include "support/messages.h"
#include "target/check.h"

namespace propane::generate {
namespace {

using namespace runtime;

constexpr Sides kOnHost{}, kOnEngine{Side::kEngine, Side::kEngine};
constexpr Sides kEngineDecodes{Side::kHost, Side::kEngine};
constexpr Sides kEnginePrefills{Side::kEngine, Side::kHost};

// The emulator, with a count of what it is asked for, and a fault to follow each run.
class WatchedEngine : public engine::Engine {
 public:
  std::unique_ptr<engine::Surface> allocate(const engine::TensorType& type) override {
    allocated.push_back(type.shape);
    return inner_->allocate(type);
  }
  std::unique_ptr<engine::Program> compile(std::string_view text, Bytes weights) override {
    ++compiles;
    if (refuses) throw DeviceError("refused");
    return std::make_unique<Watched>(inner_->compile(text, weights), *this);
  }

  std::vector<Shape> allocated;
  int compiles = 0, runs = 0;
  bool refuses = false, fails = false, blind = false, overflows = false;

 private:
  class Watched : public engine::Program {
   public:
    Watched(std::unique_ptr<Program> inner, WatchedEngine& owner)
        : inner_(std::move(inner)), owner_(owner) {}
    [[nodiscard]] const std::vector<engine::Port>& inputs() const override {
      return inner_->inputs();
    }
    [[nodiscard]] const std::vector<engine::Port>& outputs() const override {
      return inner_->outputs();
    }
    void run(std::span<engine::Surface* const> in, std::span<engine::Surface* const> out) override {
      ++owner_.runs;
      if (owner_.fails) throw DeviceError("failed");
      // A blind engine sees an empty cache, which is the only input with a height.
      std::vector<engine::Surface*> seen(in.begin(), in.end());
      std::vector<std::unique_ptr<engine::Surface>> empty;
      for (size_t i = 0; owner_.blind && i < in.size(); ++i) {
        if (inputs()[i].type.shape[2] == 1) continue;
        seen[i] = empty.emplace_back(owner_.inner_->allocate(inputs()[i].type)).get();
      }
      inner_->run(seen, out);
      for (size_t i = 0; owner_.overflows && i < out.size(); ++i) {
        const engine::Mapping mapping(*out[i], engine::Access::kWrite);
        std::fill_n(reinterpret_cast<uint16_t*>(mapping.data()), outputs()[i].type.size_bytes() / 2,
                    to_f16(INFINITY));
      }
    }

   private:
    std::unique_ptr<Program> inner_;
    WatchedEngine& owner_;
  };

  std::unique_ptr<Engine> inner_ =
      engine::make_emulator(target::find_chip("m4"), engine::Numerics::kFaithful);
};

// A model, its tokens, and every token's logits from one run that knows no cache.
struct Text : Job {
  Text(const model::Config& config, int64_t length,
       const std::optional<model::Lora>& lora = model::Lora{})
      : Job(model::build_decoder(config, lora), 1, length) {
    run_afresh();
  }

  void run_afresh() {
    Executable whole(
        compile(model, device::decide(model, {.goal = compiler::Goal::kLogits, .seq = seq}, {})),
        store());
    EXPECT_TRUE(whole.run({.tokens = tokens, .seq = seq}));
    const kernels::Matrix result = whole.workspace().resolve(whole.schedule().result.value());
    afresh.clear();
    for (int64_t r = 0; r < seq; ++r) {
      const auto* row = static_cast<const float*>(result.at(r));
      afresh.emplace_back(row, row + result.cols);
    }
  }

  DecoderOptions on(Sides sides) {
    return {.capacity = seq,
            .sides = sides,
            .target = {.chip = &target::find_chip("m4"), .memory_bytes = usable_memory_bytes()},
            .engine = &engine,
            .notify = [this](const std::string& notice) { notices += notice + "\n"; }};
  }
  Decoder open(const DecoderOptions& with) { return {shared, with}; }

  // Feeds the next tokens. The largest error in the logits, as a share of their root mean square.
  double feed(Decoder& decoder, int64_t count, int sequence = 0) const {
    decoder.feed(std::span(tokens).subspan(decoder.position(sequence), count), sequence);
    return error(decoder, sequence);
  }
  [[nodiscard]] double error(const Decoder& decoder, int sequence) const {
    const std::span<const float> got = decoder.logits(sequence);
    const std::vector<float>& want = afresh.at(decoder.position(sequence) - 1);
    EXPECT_EQ(got.size(), want.size());
    double worst = 0, squares = 0;
    for (size_t i = 0; i < want.size(); ++i) {
      const double off = std::abs(got[i] - want[i]);
      if (!(off <= worst)) worst = off;
      squares += want[i] * want[i];
    }
    return worst / std::sqrt(squares / static_cast<double>(want.size()));
  }

  std::vector<std::vector<float>> afresh;
  int64_t values_read = 0;
  WatchedEngine engine;
  WeightStore shared{model,
                     weights,
                     {.read = [this](const graph::Parameter& parameter, int64_t first_row,
                                     std::span<float> values) {
                       values_read += std::ssize(values);
                       reader()(parameter, first_row, values);
                     }}};
  std::string notices;
};

// For fp32, and for fp16 in the cache or the engine.
constexpr double kExact = 2e-5, kHalf = 0.015;

model::Config small(model::Architecture architecture) {
  const bool gpt2 = architecture == model::Architecture::kGpt2;
  return {.architecture = architecture,
          .vocab_size = 53,
          .dim = 36,
          .hidden = 44,
          .layers = 3,
          .heads = 6,
          .kv_heads = gpt2 ? 6 : 2,
          .head_dim = gpt2 ? 6 : 10};
}

class Pipelines : public testing::TestWithParam<Sides> {
 protected:
  static double tolerance() { return GetParam() == kOnHost ? kExact : kHalf; }

  static void expect_same(Text& text, const std::vector<int64_t>& feeds) {
    Decoder decoder = text.open(text.on(GetParam()));
    for (const int64_t count : feeds) {
      EXPECT_LT(text.feed(decoder, count), tolerance()) << "at " << decoder.position();
    }
    EXPECT_EQ(decoder.position(), decoder.capacity());
    EXPECT_EQ(text.engine.runs > 0, GetParam() != kOnHost);
  }
};

INSTANTIATE_TEST_SUITE_P(Decoder, Pipelines,
                         testing::Values(kOnHost, kOnEngine, kEngineDecodes, kEnginePrefills));

// A feed prefills all its tokens but one: here 2, 16, 17, 64, 65, 257 and 18. The last is padded
// past the end of the cache.
TEST_P(Pipelines, EqualAfreshAcrossEveryLengthToTheLastSlot) {
  Text text(small(model::Architecture::kQwen3), 448);
  expect_same(text, {1, 3, 17, 18, 1, 65, 66, 258, 19});
}

TEST_P(Pipelines, EqualAfreshWithLearnedPositionsToTheLastOfThem) {
  model::Config config = small(model::Architecture::kGpt2);
  config.max_positions = 41;
  Text text(config, 41);
  expect_same(text, {7, 1, 1, 30, 1, 1});
}

TEST_P(Pipelines, EqualAfreshWithAdaptersBiasesAndScaledRope) {
  model::Config config = small(model::Architecture::kLlama);
  config.qkv_bias = true;
  config.tied = false;
  config.rope_scaling = {.factor = 4, .original_positions = 16};
  Text text(config, 23, lora_on_all(config));
  expect_same(text, {20, 1, 2});
}

// The window of 7 is shorter than a feed, and the convolution reaches across feeds and a rewind.
TEST_P(Pipelines, EqualAfreshWithWindowsAndConvolutions) {
  for (const auto family : {model::Architecture::kGemma3, model::Architecture::kLfm2}) {
    Text text(awkward_config(family), 100);
    Decoder decoder = text.open(text.on(GetParam()));
    for (const int64_t count : {1, 1, 3, 20, 1, 70})
      EXPECT_LT(text.feed(decoder, count), tolerance()) << decoder.position();
    decoder.branch(0, 0, 40);
    EXPECT_LT(text.feed(decoder, 2), tolerance());
  }
}

// Sequence 1 holds other tokens, so that reading the wrong row shows. It is idle in some steps.
TEST_P(Pipelines, EqualAfreshForSeveralSequencesAtOnce) {
  using enum model::Architecture;
  for (const model::Config& config :
       {small(kQwen3), small(kGpt2), awkward_config(kGemma3), awkward_config(kLfm2)}) {
    Text text(config, 90, lora_on_all(config));
    DecoderOptions options = text.on(GetParam());
    options.capacity = 40;
    options.sequences = 5;
    options.verdicts.emplace("", "a machine");
    Decoder decoder = text.open(options);
    decoder.feed(std::vector<int32_t>(9, 7), 1);
    EXPECT_LT(text.feed(decoder, 30, 3), tolerance());
    decoder.branch(2, 3, 11);
    for (int step = 0; step < 6; ++step) {
      if (step == 3) {
        decoder.grow(90);
        EXPECT_LT(text.feed(decoder, 40, 3), tolerance());
      }
      std::vector<Decoder::Token> batch;
      for (const int sequence : {3, 0, 2})
        batch.push_back({sequence, text.tokens[decoder.position(sequence)]});
      if (step % 2 == 0) batch.push_back({1, 5});
      decoder.decode(batch);
      for (const int sequence : {0, 2, 3})
        EXPECT_LT(text.error(decoder, sequence), tolerance()) << sequence << " in step " << step;
    }
    EXPECT_EQ(decoder.sides(), GetParam()) << text.notices;
  }
}

// One decoder reads the text alone. The other reads it in other pieces, beside other sequences.
TEST(Decoder, GivesTheSameBitsOnTheHostInAnyBatch) {
  using enum model::Architecture;
  for (const model::Config& config : {awkward_config(kGemma3), awkward_config(kLfm2)}) {
    for (const compiler::Request& request :
         {compiler::Request{}, {.precision = Precision::kBF16}, {.int8 = {Quantize::kW8}}}) {
      Text text(config, 150, lora_on_all(config));
      const std::span<const int32_t> tokens = text.tokens;
      DecoderOptions options = text.on({});
      options.request = request;
      Decoder alone = text.open(options);
      options.sequences = 6;
      Decoder beside = text.open(options);
      const std::span<const float> want = alone.feed(tokens);
      for (const int64_t count : {71, 1, 77})
        beside.prefill(tokens.subspan(beside.position(4), count), 4);
      std::vector<Decoder::Token> batch(6);
      for (int row = 0; row < 6; ++row) batch[row] = {row, row == 4 ? tokens.back() : row};
      beside.decode(batch);
      const std::span<const float> got = beside.logits(4);
#ifndef __APPLE__  // Accelerate may choose its kernel by the number of rows.
      EXPECT_TRUE(std::ranges::equal(got, want));
#endif
      EXPECT_EQ(std::ranges::max_element(got) - got.begin(),
                std::ranges::max_element(want) - want.begin());
    }
  }
}

TEST_P(Pipelines, StayNearAfreshInInt8) {
  Text text(small(model::Architecture::kQwen3), 23);
  DecoderOptions options = text.on(GetParam());
  options.request.int8.mode = Quantize::kW8;
  Decoder decoder = text.open(options);
  for (const int64_t count : {20, 1, 2}) {
    const double error = text.feed(decoder, count);
    EXPECT_LT(error, 0.15);
    EXPECT_GT(error, kHalf / 2);  // It is int8.
  }
}

TEST_P(Pipelines, ForgetWhatTheyRewindOver) {
  Text text(small(model::Architecture::kQwen3), 12);
  Decoder decoder = text.open(text.on(GetParam()));
  text.feed(decoder, 4);
  decoder.feed(std::vector<int32_t>(8, 7));
  decoder.branch(0, 0, 4);
  EXPECT_LT(text.feed(decoder, 1), tolerance());
  EXPECT_LT(text.feed(decoder, 3), tolerance());
  decoder.reset();
  EXPECT_LT(text.feed(decoder, 2), tolerance());
}

TEST_P(Pipelines, FollowLiveWeights) {
  Text text(small(model::Architecture::kLlama), 6, std::nullopt);
  Decoder decoder = text.open(text.on(GetParam()));
  EXPECT_LT(text.feed(decoder, 6), tolerance());
  for (float& w : text.weights.all()) w *= -0.9F;
  text.run_afresh();
  text.shared.refresh();
  decoder.reset();
  EXPECT_LT(text.feed(decoder, 6), tolerance());
}

TEST(Decoder, SharesTheFrozenWeightsOfASession) {
  for (const model::Config& config : {awkward_config(), awkward_gpt2()}) {
    Text text(config, 20, lora_on_all(config));
    for (const Precision precision : {Precision::kF32, Precision::kBF16}) {
      DecoderOptions options = text.on({});
      options.request = {.seq = 20, .precision = precision};
      const auto error = [&] {
        Decoder decoder = text.open(options);
        return text.feed(decoder, 20);
      };
      const double alone = error();
      const Session session(device::plan(text.model, options.request, {}).schedule, text.shared);
      text.values_read = 0;
      EXPECT_EQ(error(), alone);
      EXPECT_EQ(text.values_read, 0);
      options.request.precision = precision == Precision::kF32 ? Precision::kBF16 : Precision::kF32;
      error();
      EXPECT_GT(text.values_read, 0);
    }
  }
}

TEST(Decoder, HandsOverWithoutCopyingTheCache) {
  constexpr int64_t kLayers = 3, kTokenBytes = kLayers * 2 * 2 * 10 * 2;
  for (const Sides sides : {kEngineDecodes, kEnginePrefills}) {
    Text text(small(model::Architecture::kQwen3), 128);
    Decoder decoder = text.open(text.on(sides));
    text.feed(decoder, 60);
    EXPECT_LT(text.feed(decoder, 1), kHalf);
    EXPECT_EQ(std::ranges::count(text.engine.allocated, Shape{1, 4, 128, 10}), kLayers);
    if (sides.decode == Side::kHost) continue;
    const compiler::Schedule decoding = compile(
        text.model,
        device::plan_generation(text.model, {.cache_capacity = 128}, text.on(sides).target, 1, true)
            .engine);
    // In: the embedding, the mask and RoPE's factors. Out: the logits, and one token's keys.
    EXPECT_EQ(compiler::summarize(decoding).host_copy_bytes,
              int64_t{2} * (36 + 128 + 20 + 53) + kTokenBytes);
  }
}

TEST(Decoder, LeavesNothingOfAnOverflowForLaterTokens) {
  Text text(small(model::Architecture::kQwen3), 30);
  DecoderOptions options = text.on(kOnEngine);
  options.sequences = 2;
  Decoder decoder = text.open(options);
  for (const int64_t count : {1, 20}) {
    text.engine.overflows = true;
    EXPECT_TRUE(test::refuses([&] { text.feed(decoder, count, 1); }, "too large"));
    text.engine.overflows = false;
    EXPECT_LT(text.feed(decoder, 3), kHalf);
  }
}

TEST(Decoder, KeepsOneCopyOfTheFrozenWeightsOnTheHost) {
  for (const auto architecture : {model::Architecture::kQwen3, model::Architecture::kGpt2}) {
    Text text(small(architecture), 90);
    Decoder decoder = text.open(text.on(kOnHost));
    for (const int64_t count : {50, 30, 10}) text.feed(decoder, count);
    EXPECT_EQ(text.values_read, total_elements(text.model.frozen()));
  }
}

TEST(Decoder, CompilesNothingAfterPreparing) {
  Text text(small(model::Architecture::kLlama), 300);
  Decoder decoder = text.open(text.on(kOnEngine));
  decoder.prepare(290);
  const int compiles = text.engine.compiles;
  text.feed(decoder, 290);
  EXPECT_EQ(text.engine.compiles, compiles);
}

TEST(Decoder, RefusesWhatCannotFit) {
  Text text(small(model::Architecture::kLlama), 4);
  DecoderOptions options = text.on(kOnEngine);
  options.capacity = 70'000;
  EXPECT_TRUE(test::refuses([&] { text.open(options); }, "the 65536 that m4 takes"));
  options.sides = kOnHost;
  options.capacity = int64_t{1} << 40;
  EXPECT_TRUE(test::refuses([&] { text.open(options); }, "for a context of"));
  EXPECT_EQ(text.values_read, 0);
}

// Every schedule that a decoder with both sides on the engine could load.
std::vector<compiler::Schedule> schedules_of(const graph::Model& model, const target::Chip& chip,
                                             Quantize quantize = Quantize::kNone,
                                             int64_t rows = 1) {
  const device::GenerationPlan plan = device::plan_generation(
      model, {.rows = rows, .cache_capacity = 1000, .int8 = {quantize}}, {&chip}, 3, false);
  if (plan.engine_refusal) throw Error("{}", plan.engine_refusal->remedies.at(0).verb);
  std::vector<compiler::Schedule> schedules;
  for (const int64_t length : {1, 64, 256})
    schedules.push_back(compile(model, device::for_length(plan.engine, length)));
  return schedules;
}

TEST(Decoder, BreaksNoRuleOfAnyChip) {
  using enum model::Architecture;
  for (model::Config config :
       {small(kQwen3), small(kGpt2), awkward_config(kGemma3), awkward_config(kLfm2)}) {
    config.vocab_size = 50257;
    const graph::Model model = model::build_decoder(config, model::Lora{});
    for (const char* name : {"m1", "m2", "m3", "m4", "m5"}) {
      const target::Chip& chip = target::find_chip(name);
      std::vector<compiler::Schedule> schedules = schedules_of(model, chip);
      for (const int64_t rows : {3, 16})
        schedules.push_back(schedules_of(model, chip, Quantize::kNone, rows)[0]);
      for (const compiler::Schedule& schedule : schedules) {
        for (const compiler::EngineProgram& program : schedule.programs) {
          for (const target::Finding& finding : target::check(*program.files.tree, chip)) {
            // Rows are padded (R13), and large scores are only slow (R40).
            EXPECT_TRUE(finding.rule == "R13" || finding.rule == "R40") << describe(finding);
          }
        }
      }
    }
  }
}

TEST(Decoder, KeepsDeepModelsWithinTheProgramBudget) {
  model::Config config = small(model::Architecture::kQwen3);
  config.layers = 32;
  const auto programs = [&](const model::Lora& lora) {
    std::vector<size_t> counts;
    const graph::Model model = model::build_decoder(config, lora);
    for (const compiler::Schedule& schedule : schedules_of(model, target::find_chip("m4"))) {
      counts.push_back(schedule.programs.size());
    }
    return counts;
  };
  // The compiler takes the depth of four layers, and decoding has the head too.
  EXPECT_EQ(programs({}), (std::vector<size_t>{9, 8, 8}));
  for (const size_t count : programs(lora_on_all(config))) EXPECT_LE(count, 30);
  const graph::Model adapted = model::build_decoder(config, lora_on_all(config));
  EXPECT_TRUE(test::refuses([&] { schedules_of(adapted, target::find_chip("m4"), Quantize::kW8); },
                            "merge any adapter"));
}

class CheckedDecoder : public testing::Test {
 protected:
  Decoder open() {
    DecoderOptions options = text_.on(kOnEngine);
    options.verdicts.emplace(scratch_ / "verdicts", "a machine");
    return text_.open(options);
  }

  test::Scratch scratch_;
  Text text_{small(model::Architecture::kQwen3), 30};
};

TEST_F(CheckedDecoder, KeepsASoundEngineAndChecksItOnce) {
  std::vector<int> runs;
  for (int i = 0; i < 2; ++i) {
    Decoder decoder = open();
    // The check of prefill comes in mid-sequence, and must leave what is there.
    for (const int64_t count : {1, 1, 20, 1}) EXPECT_LT(text_.feed(decoder, count), kHalf);
    EXPECT_EQ(decoder.sides(), kOnEngine);
    runs.push_back(std::exchange(text_.engine.runs, 0));
  }
  EXPECT_LT(runs[1], runs[0]);
  EXPECT_EQ(text_.notices, "");
}

TEST_F(CheckedDecoder, LeavesAnEngineThatMisreadsTheCache) {
  text_.engine.blind = true;
  Decoder decoder = open();
  EXPECT_LT(text_.feed(decoder, 20), kHalf);
  EXPECT_EQ(decoder.sides(), kOnHost);
  for (const char* words : {"decoding on the engine", "prefill on the engine", "wrong by"}) {
    EXPECT_TRUE(test::mentions(text_.notices, words));
  }
}

TEST_F(CheckedDecoder, LeavesAnEngineThatRefusesAndRemembersIt) {
  text_.engine.refuses = true;
  EXPECT_EQ(open().sides(), kEnginePrefills);
  EXPECT_EQ(open().sides(), kEnginePrefills);
  EXPECT_EQ(text_.engine.compiles, 1);
  EXPECT_TRUE(test::mentions(text_.notices, "refused (remembered"));
}

TEST_F(CheckedDecoder, GoesOnFromTheSameCacheWhenTheEngineFails) {
  Decoder decoder = open();
  text_.feed(decoder, 20);
  text_.engine.fails = true;
  EXPECT_LT(text_.feed(decoder, 1), kHalf);
  EXPECT_EQ(decoder.sides(), kEnginePrefills);
  EXPECT_TRUE(test::mentions(text_.notices, "failed; it will run on the CPU"));
}

TEST_F(CheckedDecoder, AnOverflowMovesToTheHostOrElseIsAnError) {
  for (const graph::Parameter& parameter : text_.model.frozen()) {
    if (!parameter.name.ends_with("_norm.weight")) continue;
    for (float& gain : text_.frozen[parameter]) gain *= 300;  // Scores of 90,000 or so.
  }
  Decoder unchecked = text_.open(text_.on(kOnEngine));
  EXPECT_TRUE(test::refuses([&] { text_.feed(unchecked, 9); }, "on the engine failed"));
  Decoder decoder = open();
  text_.feed(decoder, 9);
  EXPECT_EQ(decoder.sides(), kOnHost);
  EXPECT_TRUE(test::mentions(text_.notices, "too large for the engine's fp16"));
}

}  // namespace
}  // namespace propane::generate
