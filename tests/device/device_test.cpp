// Opening a device, and the planner's refusals.
#include "device/device.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "device/memory_need.h"
#include "model/decoder.h"
#include "model/presets.h"
#include "support/job.h"
#include "support/messages.h"

namespace propane::device {
namespace {

using namespace runtime;
using compiler::Plan;

// It is empty if the job passes, on the first row of its tokens.
std::string check_fp16(Job& job) {
  const Device device({.kind = DeviceKind::kEmu}, ignore_notice);
  try {
    device.open(job.store(), device.request(compiler::Goal::kGradients, job.rows, job.seq),
                std::span(job.tokens).first(job.seq));
    return "";
  } catch (const Refusal& refusal) {
    return refusal.what();
  }
}

// Each pair of factors leaves the model's function as it was.
TEST(Fp16Check, AGradientIsRightOrTheCheckFails) {
  model::Config config = awkward_config();
  config.architecture = model::Architecture::kLlama;
  for (const auto& [first, second] : {std::pair{"q", "k"}, {"o", "v"}}) {
    for (const float factor : {1.0F, 8.0F, 512.0F, 8192.0F}) {
      Job job(model::build_decoder(config), 2, 32);
      const auto of = [&](const char* name) {
        return job.weights[*std::ranges::find(
            job.model.parameters(), fmt::format("model.layers.0.self_attn.{}_proj.weight", name),
            &graph::Parameter::name)];
      };
      for (float& w : of(first)) w *= factor;
      for (float& w : of(second)) w /= factor;
      const std::string fault = check_fp16(job);
      EXPECT_TRUE(factor > 8 || fault.empty()) << fault;
      EXPECT_TRUE(factor < 8192 || !fault.empty()) << first;
      if (!fault.empty()) continue;
      const Outcome got = job.run(job.options(Plan::kFused)), want = job.run(job.options());
      EXPECT_LT(compare(got.gradients, want.gradients).error, 0.05) << first << factor;
    }
  }
}

TEST(Fp16Check, PassesDataOfOneRepeatedToken) {
  Job job(model::build_decoder(awkward_config()), 1, 32);
  std::ranges::fill(job.tokens, 5);
  EXPECT_EQ(check_fp16(job), "");
}

TEST(Planner, ARunThatCannotFitSaysWhatWouldHelp) {
  model::Config config = awkward_config();
  config.layers = 30;
  config.dim = config.hidden = 1 << 13;
  const Planned planned =
      plan(model::build_decoder(config), {.seq = 1 << 16}, {.memory_bytes = 16'000'000'000});
  ASSERT_TRUE(planned.refusal);
  EXPECT_TRUE(test::mentions(planned.refusal.value().what(), "this run needs"));
  std::vector<std::optional<Setting>> settings;
  for (const Remedy& remedy : planned.refusal.value().remedies) settings.push_back(remedy.setting);
  const decltype(settings) want = {Setting::kLoraRank, Setting::kRecompute,
                                   Setting::kSequenceLength, std::nullopt};
  EXPECT_EQ(settings, want);
}

TEST(Planner, ASequenceTooLongForTheChipIsRefusedWithOneThatFits) {
  const Planned planned = plan(model::build_decoder(*model::find_preset("qwen3-0.6b")),
                               {.seq = 9000}, {&target::find_chip("m1"), Plan::kFused});
  EXPECT_EQ(planned.refusal.value().remedies.at(0).after, "8192 or less");
}

TEST(MemoryNeed, CoversWhatTheEmulatorTakes) {
  model::Config wide = awkward_config();
  wide.vocab_size = 9000;
  for (const auto& [config, seq] : {std::pair{awkward_config(), 512}, {wide, 64}}) {
    for (const Plan each : {Plan::kFused, Plan::kClassic}) {
      Job job(model::build_decoder(config), 1, seq);
      const auto engine = engine::make_emulator(target::find_chip("m4"), engine::Numerics::kWide);
      const Session session = job.open(job.options(each), engine.get());
      // With so many executables, the emulator's share is not the larger one.
      const auto need = [&](bool emulated) {
        return memory_need(job.model, session.schedule(), {.emulated = emulated}, 1000);
      };
      EXPECT_GE(need(true) - need(false), engine->counters().scratch_bytes);
      EXPECT_LE(need(true) - need(false), 2 * engine->counters().scratch_bytes);
    }
  }
}

TEST(MemoryNeed, FrozenWeightsTakeOnlyTheirWorkingCopy) {
  const model::Config config = *model::find_preset("qwen3-0.6b");
  const graph::Model model = model::build_decoder(config, lora_on_all(config));
  const auto need = [&](bool recompute) {
    const compiler::Request request{
        .seq = 256, .recompute = recompute, .frozen_dtype = DType::kBF16};
    return static_cast<double>(memory_need(model, plan(model, request, {}).schedule, {}));
  };
  const auto frozen_bytes = static_cast<double>(2 * total_elements(model.frozen()));
  EXPECT_LT(need(false), 3e9);
  EXPECT_GT(need(true), frozen_bytes);
  EXPECT_LT(need(true) - frozen_bytes, (need(false) - frozen_bytes) / 2);
}

}  // namespace
}  // namespace propane::device
