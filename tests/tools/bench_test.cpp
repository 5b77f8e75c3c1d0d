#include <gmock/gmock.h>

#include <cmath>

#include "base/json.h"
#include "base/rng.h"
#include "device/planner.h"
#include "engine/emu/emulator.h"
#include "model/decoder.h"
#include "model/presets.h"
#include "model/weights.h"
#include "tools/bench/counts.h"
#include "tools/bench/generate.h"
#include "tools/bench/measure.h"
#include "tools/bench/runner.h"
#include "tools/bench/train.h"

namespace propane::tools::bench {
namespace {

using testing::HasSubstr;

const target::Chip& m4() { return target::find_chip("m4"); }

compiler::Schedule fused_schedule(const graph::Model& model, const compiler::Request& request) {
  return device::plan(model, request, {&m4(), compiler::Plan::kFused}).schedule;
}

TEST(Chain, TheCheckTellsRoundingFromMistakesAtFullDepth) {
  const auto emulator = engine::make_emulator(m4(), engine::Numerics::kFaithful);
  for (const Quantize mode : {Quantize::kNone, Quantize::kW8, Quantize::kW8A8}) {
    const Chain chain{.depth = 128, .inputs = 96, .outputs = 96, .width = 20, .quantize = mode};
    const ChainData data(chain);
    const auto error = [&](const std::vector<float>& output) {
      return data.error(output, Layout::kChannelFirst);
    };
    std::vector<float> output = sketch_of(chain, data).run(*emulator);
    EXPECT_LT(error(output), chain.tolerance()) << name_of(mode);
    EXPECT_GT(error(output), 0);

    Chain shorter = chain;
    --shorter.depth;
    EXPECT_GT(error(sketch_of(shorter, data).run(*emulator)), 2 * chain.tolerance());
    EXPECT_GT(data.error(output, Layout::kTokenFirst), 2 * chain.tolerance());
    output.back() = NAN;
    EXPECT_EQ(error(output), HUGE_VAL);
  }
}

// Its programs work once, and then report success without doing anything.
class IdleEngine final : public engine::Engine {
 public:
  std::unique_ptr<engine::Surface> allocate(const engine::TensorType& type) override {
    return real_->allocate(type);
  }
  std::unique_ptr<engine::Program> compile(std::string_view text, Bytes weights) override {
    return std::make_unique<Idler>(real_->compile(text, weights));
  }

 private:
  struct Idler final : engine::Program {
    explicit Idler(std::unique_ptr<Program> program) : real(std::move(program)) {}
    const std::vector<engine::Port>& inputs() const override { return real->inputs(); }
    const std::vector<engine::Port>& outputs() const override { return real->outputs(); }
    void run(std::span<engine::Surface* const> in, std::span<engine::Surface* const> out) override {
      if (calls++ == 0) real->run(in, out);
    }
    std::unique_ptr<Program> real;
    int calls = 0;
  };
  std::unique_ptr<Engine> real_ = engine::make_emulator(m4(), engine::Numerics::kWide);
};

TEST(Measure, ACallThatDoesNothingGivesNoFigure) {
  IdleEngine engine;
  const Subject subject{.kind = device::Backend::kAne, .chip = &m4(), .engine = &engine};
  EXPECT_THAT(measure({.inputs = 24, .outputs = 40}, subject, 3).failure,
              HasSubstr("wrong by 100%"));
}

TEST(TrainBench, KeepsTheStepIfOnlyThePeakFails) {
  model::Config config = *model::find_preset("tiny");
  config.layers = 1;
  const graph::Model model = model::build_decoder(config);
  runtime::TensorSet weights(model.parameters());
  Rng rng(3);
  for (float& weight : weights.all()) weight = 0.05F * rng.normal();
  runtime::WeightStore store(model, weights);
  const compiler::Request request{.seq = 16};
  const TrainBench bench(store, request);
  const auto emulator = engine::make_emulator(m4(), engine::Numerics::kWide);
  runtime::Session session(fused_schedule(model, request), store, emulator.get());
  IdleEngine for_chains;
  const Report report =
      bench.run(session, {.kind = device::Backend::kAne, .chip = &m4(), .engine = &for_chains},
                {.runs = 1, .small = true});
  EXPECT_EQ(report.failures(), 1);
  EXPECT_EQ(report.rows.back().name, "peak");
  const Json json = Json::parse(json_line(report.json()), "the report", "");
  EXPECT_GT(json["tokens_per_s"].number(), 0);
  EXPECT_TRUE(json["share_of_peak"].is_null());
}

TEST(Report, ATimeIsMeasuredOnlyOnARealDevice) {
  for (const auto kind :
       {device::Backend::kAne, device::Backend::kEmu, device::Backend::kStandIn}) {
    const Figure rate{"tflops", "TFLOP/s", 4.25, Figure::Source::kClock};
    const Report report{.subject = {.kind = kind, .chip = &m4()},
                        .rows = {{.name = "engine", .ms = 7.75, .figures = {rate}},
                                 {.name = "host", .ms = 1.5, .host_only = true},
                                 {.name = "bad", .failure = "why", .ms = 9.25, .figures = {rate}}},
                        .figures = {rate}};
    const bool real = kind == device::Backend::kAne;
    const Json json = Json::parse(json_line(report.json()), "the report", "");
    const std::vector<Json> rows = json["rows"].items();
    EXPECT_EQ(rows[0][real ? "measured_ms" : "emulator_ms"].number(), 7.75);
    EXPECT_TRUE(rows[0][real ? "emulator_ms" : "measured_ms"].is_null());
    EXPECT_EQ(rows[1]["measured_ms"].number(), 1.5);
    for (const std::string& text : {json_line(report.json()), report.table()}) {
      EXPECT_EQ(text.find("4.25") != std::string::npos, real) << text;
      EXPECT_EQ(text.find("9.25"), std::string::npos) << text;
      EXPECT_THAT(text, HasSubstr("why"));
    }
  }
}

TEST(ScheduleCounts, HostWorkHidesOnlyBehindACallThatIsUnderWay) {
  using enum runtime::Activity;
  const compiler::Schedule schedule =
      fused_schedule(model::build_decoder(*model::find_preset("tiny")), {.seq = 64});
  const ScheduleCounts counts(schedule);
  const double call_ms = counts.predicted_ms("layer_forward") / 4;
  ASSERT_TRUE(call_ms > 0.01 && call_ms < 1);
  const auto span = [](runtime::Activity activity, int64_t microseconds, int64_t number = 0) {
    const runtime::Span::Clock::time_point begin;
    return runtime::Span{activity, "", begin, begin + std::chrono::microseconds(microseconds),
                         number};
  };
  // Two calls outlast the work beside them, and the third is hidden by it.
  const std::vector spans = {span(kHost, 2000),  span(kDispatch, 0),  span(kDispatch, 0),
                             span(kHost, 5),     span(kWait, 777, 1), span(kHost, 3000),
                             span(kDispatch, 0), span(kHost, 4000),   span(kWait, 777, 2),
                             span(kEngine, 777)};
  const ScheduleCounts::Overlap overlap = counts.overlap(spans);
  EXPECT_NEAR(overlap.free_ms, 4.005, 1e-9);
  EXPECT_NEAR(overlap.projected_ms, 2 + 2 * call_ms + 3 + 4, 1e-9);
}

TEST(Generate, ADecoderOfOtherWeightsHasNoFigures) {
  const model::Config config = *model::find_preset("tiny");
  const graph::Model model = model::build_decoder(config, model::Lora{});
  const runtime::TensorSet none(model.parameters());
  runtime::WeightStore right(model, none, {.read = model::random_weights(config, 1)});
  const GenerateBench bench(right, 5, 7, 1);
  for (const uint64_t seed : {1, 2}) {
    runtime::WeightStore weights(model, none, {.read = model::random_weights(config, seed)});
    // Even the room that int8 gets does not hide it.
    generate::Decoder decoder(
        weights, {.capacity = 12, .request = {.int8 = {Quantize::kW8}}, .target = {&m4()}});
    EXPECT_EQ(bench.run(decoder, {.chip = &m4()}, 1).failures(), seed == 1 ? 0 : 2);
  }
}

}  // namespace
}  // namespace propane::tools::bench
