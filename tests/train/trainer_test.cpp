#include "train/trainer.h"

#include <gtest/gtest.h>

#include "base/rng.h"
#include "device/planner.h"
#include "engine/emu/emulator.h"
#include "model/decoder.h"
#include "model/weights.h"
#include "support/messages.h"
#include "support/metrics.h"
#include "support/small_model.h"

namespace propane::train {
namespace {

using test::refuses;

TEST(LearningRateSchedule, WarmsUpThenFallsToATenth) {
  const LearningRateSchedule cosine{.peak = 2, .warmup = 4};
  EXPECT_DOUBLE_EQ(cosine.at(1, 14), 0.5);
  EXPECT_DOUBLE_EQ(cosine.at(4, 14), 2);
  EXPECT_DOUBLE_EQ(cosine.at(9, 14), 1.1);
  EXPECT_DOUBLE_EQ(cosine.at(14, 14), 0.2);
  EXPECT_DOUBLE_EQ(LearningRateSchedule{.peak = 2}.at(1, 1), 2);
  EXPECT_DOUBLE_EQ((LearningRateSchedule{2, 4, Decay::kConstant}).at(14, 14), 2);
}

TEST(LossScale, FallsToWhereThePressureIsUnderAHalf) {
  const auto lowered = [](float pressure) {
    LossScale scale{1024, 9};
    EXPECT_TRUE(scale.lower(pressure));
    EXPECT_EQ(scale.calm_steps, 0);
    return scale.value;
  };
  EXPECT_EQ(lowered(1), 256);
  EXPECT_EQ(lowered(5), 64);
  EXPECT_EQ(lowered(INFINITY), 128);
  EXPECT_FALSE(LossScale{LossScale::kLowest}.lower(2));
}

TEST(LossScale, DoublesAfterSixteenCalmStepsInARow) {
  LossScale scale{8};
  for (int step = 1; step <= 25; ++step) scale.observe(step == 10 ? 0.25F : 0.2F);
  EXPECT_EQ(scale.value, 8);
  scale.observe(0.2F);
  EXPECT_EQ(scale, (LossScale{16, 0}));
}

// The emulator, except that one chosen evaluation fails.
class FaultyEngine final : public engine::Engine {
 public:
  int64_t runs = 0;
  int64_t failing_run = -1;

  std::unique_ptr<engine::Surface> allocate(const engine::TensorType& type) override {
    return emulator_->allocate(type);
  }
  std::unique_ptr<engine::Program> compile(std::string_view text, Bytes weights) override {
    return std::make_unique<Program>(*this, emulator_->compile(text, weights));
  }

 private:
  using Ports = std::vector<engine::Port>;
  using Surfaces = std::span<engine::Surface* const>;

  struct Program final : engine::Program {
    Program(FaultyEngine& engine, std::unique_ptr<engine::Program> program)
        : owner(engine), real(std::move(program)) {}
    [[nodiscard]] const Ports& inputs() const override { return real->inputs(); }
    [[nodiscard]] const Ports& outputs() const override { return real->outputs(); }
    void run(Surfaces in, Surfaces out) override {
      if (owner.runs++ == owner.failing_run) throw DeviceError("injected");
      real->run(in, out);
    }

    FaultyEngine& owner;
    std::unique_ptr<engine::Program> real;
  };

  std::unique_ptr<Engine> emulator_ =
      engine::make_emulator(target::find_chip("m4"), engine::Numerics::kWide);
};

// A run whose saves are kept in memory.
struct Rig {
  static constexpr int64_t kSeq = 8;

  static data::Windows random_windows(uint64_t seed, int count) {
    Rng rng(seed);
    std::vector<int32_t> ids(count * kSeq + 1);
    for (int32_t& id : ids) id = static_cast<int32_t>(rng.below(20));
    return {data::Tokens(ids), kSeq};
  }

  explicit Rig(compiler::Plan plan) {
    model::read_all(model.parameters(), model::random_weights(test::small_config(), 1),
                    state.weights.all());
    const device::Target target{&target::find_chip("m4"), plan};
    const bool on_host = plan == compiler::Plan::kHost;
    session.emplace(device::plan(model, {.rows = 2, .seq = kSeq}, target).schedule, weights,
                    on_host ? nullptr : &engine);
    if (!on_host) state.progress.loss_scale = LossScale{session->initial_loss_scale()};
    engine.runs = 0;
    job.save = [this](const State& now) {
      saves.push_back(now.progress);
      saved_tensors = tensors();
    };
  }

  Outcome run() {
    MetricsLog log(scratch / "metrics.jsonl", state.progress.step);
    return train::run(job, *session, state, log, hooks);
  }

  [[nodiscard]] std::string tensors() const {
    return test::raw(state.weights.all()) + test::raw(state.first_moments.all()) +
           test::raw(state.second_moments.all());
  }

  void expect_same_end_as(const Rig& other) const {
    EXPECT_TRUE(saved_tensors == other.saved_tensors);
    EXPECT_EQ(saves.back(), other.saves.back());
    EXPECT_EQ(test::timeless_metrics(scratch.path()), test::timeless_metrics(other.scratch.path()));
  }

  test::Scratch scratch;
  graph::Model model = model::build_decoder(test::small_config());
  State state{model.parameters()};
  FaultyEngine engine;
  runtime::WeightStore weights{model, state.weights};
  std::optional<runtime::Session> session;
  Job job{.settings = {.batch_size = 2, .accum = 2, .eval_every = 2},
          .steps = 3,
          .train = random_windows(1, 5),
          .validation = random_windows(2, 3)};
  Hooks hooks;
  std::vector<Progress> saves;
  std::string saved_tensors;
};

TEST(Trainer, AStopAtAnyPassChangesNothingInTheEnd) {
  Rig unbroken(compiler::Plan::kHost);
  int passes = 0;
  unbroken.hooks.should_stop = [&] { return ++passes < 0; };
  ASSERT_EQ(unbroken.run(), Outcome::kFinished);
  ASSERT_EQ(passes, 3 * 2 + 3 * 2);  // Three steps and three validations.

  for (int stop = 0; stop < passes; ++stop) {
    SCOPED_TRACE(stop);
    Rig rig(compiler::Plan::kHost);
    rig.hooks.should_stop = [&, pass = 0]() mutable { return pass++ >= stop; };
    EXPECT_EQ(rig.run(), Outcome::kStopped);
    EXPECT_EQ(rig.saves, std::vector{rig.state.progress});
    rig.hooks.should_stop = never_stop;
    EXPECT_EQ(rig.run(), Outcome::kFinished);
    rig.expect_same_end_as(unbroken);
  }
}

TEST(Trainer, ADeviceFailureAppliesNothingAndSaves) {
  Rig unbroken(compiler::Plan::kFused);
  unbroken.run();
  const int64_t runs = unbroken.engine.runs;
  // In the first step, in a later one, and in the last validation.
  for (const int64_t failing_run : {int64_t{1}, runs / 2, runs - 1}) {
    SCOPED_TRACE(failing_run);
    Rig rig(compiler::Plan::kFused);
    rig.engine.failing_run = failing_run;
    EXPECT_TRUE(refuses<DeviceError>([&] { rig.run(); }, "injected; the run is saved at step"));
    ASSERT_EQ(rig.saves, std::vector{rig.state.progress});
    EXPECT_EQ(std::ssize(test::read_metrics(rig.scratch.path())), rig.state.progress.step);
    rig.run();
    rig.expect_same_end_as(unbroken);
  }
}

TEST(Trainer, AnOverflowedStepIsRedoneAndLeavesNoTrace) {
  Rig rig(compiler::Plan::kFused);
  rig.job.steps = 1;
  rig.state.progress.loss_scale = LossScale{LossScale::kHighest};
  int notices = 0;
  rig.hooks.notify = [&](const std::string&) { ++notices; };
  rig.run();
  const Json line = test::read_metrics(rig.scratch.path()).at(0);
  EXPECT_GT(notices, 0);
  EXPECT_EQ(line["overflows"].integer(), notices);

  Rig direct(compiler::Plan::kFused);
  direct.job.steps = 1;
  direct.state.progress.loss_scale = LossScale{static_cast<float>(line["loss_scale"].number())};
  direct.run();
  EXPECT_EQ(test::read_metrics(direct.scratch.path()).at(0)["overflows"].integer(), 0);
  EXPECT_TRUE(rig.tensors() == direct.tensors());
}

TEST(Trainer, AModelThatOutgrowsTheEngineIsSaved) {
  Rig rig(compiler::Plan::kFused);
  rig.hooks.on_step = [&](const StepRecord&) {
    for (float& weight : rig.state.weights.all()) weight *= 1000;
    rig.weights.refresh();
  };
  EXPECT_TRUE(refuses([&] { rig.run(); }, "the run is saved at step 1"));
  EXPECT_EQ(rig.saves.size(), 1);
}

TEST(Trainer, LogsWhereTheTimeGoesThePowerAndSamples) {
  for (const compiler::Plan plan : {compiler::Plan::kHost, compiler::Plan::kFused}) {
    Rig rig(plan);
    rig.job.settings.sample_every = 2;
    rig.job.sample = [&] { return Sample{"p", to_json(rig.state.progress.step)}; };
    rig.job.read_watts = [] { return 2.5; };
    rig.run();
    for (const Json& line : test::read_metrics(rig.scratch.path())) {
      const double parts = line["host_ms"].number(1e-9) + line["optimizer_ms"].number(1e-9);
      EXPECT_LE(parts, line["step_ms"].number() + 0.002);  // Each is rounded.
      EXPECT_EQ(line["engine_ms"].is_absent(), plan == compiler::Plan::kHost);
      EXPECT_GT(line["peak_memory_bytes"].integer(), 1'000'000);
      EXPECT_EQ(line["engine_watts"].number(), 2.5);
      const std::string step = line["step"].dump();
      EXPECT_EQ(line["sample"].dump(), step == "1" ? "null" : to_json(step));
    }
  }
}

TEST(Trainer, ALowScaleGrows) {
  Rig rig(compiler::Plan::kFused);
  rig.job.steps = 17;
  rig.job.validation.reset();
  rig.state.progress.loss_scale = LossScale{4};
  rig.run();
  const std::vector<Json> lines = test::read_metrics(rig.scratch.path());
  EXPECT_EQ(lines.at(15)["loss_scale"].number(), 4);
  EXPECT_EQ(lines.at(16)["loss_scale"].number(), 8);
}

TEST(Trainer, ALossThatIsNotFiniteIsNeitherAppliedNorSaved) {
  Rig rig(compiler::Plan::kHost);
  rig.job.validation.reset();
  rig.state.weights.all().back() = NAN;
  rig.weights.refresh();
  const std::string before = rig.tensors();
  EXPECT_TRUE(refuses([&] { rig.run(); }, "step 1: the loss is not finite"));
  EXPECT_TRUE(rig.tensors() == before);
  EXPECT_TRUE(rig.saves.empty());
}

}  // namespace
}  // namespace propane::train
