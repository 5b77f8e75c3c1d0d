// What the compiler writes. That it computes the right thing is tested in tests/runtime.
#include "device/planner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "compiler/summary.h"
#include "mil/dataflow.h"
#include "mil/parser.h"
#include "mil/scope.h"
#include "model/decoder.h"
#include "model/family.h"
#include "model/presets.h"
#include "target/check.h"
#include "target/cost.h"

namespace propane::compiler {
namespace {

Schedule compile_preset(std::string_view preset, Plan plan, int64_t rows, int64_t seq,
                        std::string_view chip = "m4", int64_t layers = 0) {
  model::Config config = *model::find_preset(preset);
  if (layers > 0) config.layers = layers;
  return device::plan(model::build_decoder(config), {.rows = rows, .seq = seq},
                      {&target::find_chip(chip), plan})
      .schedule;
}

uint64_t planned_bytes(const Schedule& schedule) { return summarize(schedule).scratch_bytes; }

std::vector<std::string> names_of(const Schedule& schedule) {
  std::vector<std::string> names;
  names.reserve(schedule.programs.size());
  for (const EngineProgram& program : schedule.programs) names.push_back(program.name);
  return names;
}

template <class Op>
bool is_host_call(const Step& step) {
  const auto* call = std::get_if<HostCall>(&step.work);
  return call != nullptr && graph::is<Op>(call->op);
}

TEST(Fused, AllLayersShareOneProgramEachWay) {
  const Schedule schedule = compile_preset("stories110m", Plan::kFused, 1, 256);
  EXPECT_EQ(names_of(schedule), (std::vector<std::string>{"layer_forward", "head_forward",
                                                          "head_backward", "layer_backward"}));
  const Summary summary = summarize(schedule);
  EXPECT_EQ(summary.calls, (std::vector<int64_t>{12, 1, 1, 12}));
  EXPECT_EQ(summary.engine_flop_share, 1);
  // The embedding goes once in each direction, and the rest is a few rows for each program.
  EXPECT_LT(summary.host_copy_bytes, 1.5 * 2 * 2 * 256 * 768);
  double traffic_bytes = 0;
  for (size_t i = 0; i < schedule.programs.size(); ++i) {
    const mil::Program program = mil::parse(schedule.programs[i].files.text);
    const target::Cost cost = target::predict(program, target::find_chip("m4"));
    traffic_bytes += static_cast<double>(summary.calls[i]) * (cost.bytes - cost.work.scratch_bytes);
  }
  EXPECT_LT(traffic_bytes, 1.5 * 764e6);
}

TEST(Fused, LittleLiesBetweenTheMatmuls) {
  const Schedule schedule = compile_preset("stories110m", Plan::kFused, 1, 256);
  const std::set<std::string> left_out = {"const", "reshape", "slice_by_size", "matmul", "conv"};
  int64_t ops = 0, elements = 0;
  for (size_t i = 0; const int64_t calls : summarize(schedule).calls) {
    const mil::Function& function = schedule.programs[i++].files.tree->functions.at(0);
    const mil::Scope scope(function);
    for (const mil::Operation& op : function.operations) {
      if (left_out.contains(op.op)) continue;
      int64_t largest = op.results.at(0).type.shape.elements();
      mil::for_each_operand(op, [&](const mil::Operand& operand) {
        largest = std::max(largest, scope.type(operand)->shape.elements());
      });
      ops += calls;
      elements += calls * largest;
    }
  }
  EXPECT_LE(ops, 2000);
  EXPECT_LE(elements, 480'000'000);
}

TEST(Fused, ALayerWithAdaptersIsOneBakedProgramEachWay) {
  using enum model::Architecture;
  for (const model::Architecture architecture : {kLlama, kQwen3, kGemma3, kGpt2}) {
    model::Config config = *model::find_preset("stories110m");
    config.architecture = architecture;
    config.layers = 3;
    const graph::Model model =
        model::build_decoder(config, model::Lora{8, 16, model::family_of(config).projections});
    for (const auto& ragged : {std::optional<RaggedRows>(), {{200, {{{256, 200}}}}}}) {
      const Schedule schedule = device::plan(model, {.seq = 256, .ragged = ragged},
                                             {&target::find_chip("m4"), Plan::kFused})
                                    .schedule;
      EXPECT_TRUE(schedule.decisions.layers.baked);
      EXPECT_EQ(summarize(schedule).dispatches, 2 * config.layers + 2);
    }
  }
}

TEST(Fused, LongRowsSkipMostOfWhatTheMaskHides) {
  const Schedule schedule = compile_preset("stories110m", Plan::kFused, 1, 2048, "m4", 1);
  double flops = 0;
  for (const target::Cost& cost : predict_programs(schedule)) flops += cost.flops;
  const double whole_scores = 7 * 2.0 * 2048 * 2048 * 768;
  EXPECT_LT(flops, schedule.engine_flops - 0.4 * whole_scores);
}

TEST(Fused, TheCostModelChoosesMicroBatchesWithoutEmptyRows) {
  // Two micro-batches of five rows would hold it too.
  EXPECT_EQ(compile_preset("stories110m", Plan::kFused, 9, 256, "m4", 1).decisions.micro_batch.rows,
            3);
  EXPECT_EQ(compile_preset("stories110m", Plan::kFused, 4, 256, "m4", 1).decisions.micro_batch.rows,
            4);
}

TEST(Fused, ALayerTooWideForTheChipLeavesItTheHead) {
  const graph::Model model = model::build_decoder({.vocab_size = 256,
                                                   .dim = 64,
                                                   .hidden = 18944,
                                                   .layers = 1,
                                                   .heads = 2,
                                                   .kv_heads = 2,
                                                   .head_dim = 32});
  Decisions options =
      device::decide(model, {.rows = 4, .seq = 64}, {&target::find_chip("m1"), Plan::kFused});
  EXPECT_TRUE(find_refusal(model, options));
  options.layers = Plan::kHost;
  EXPECT_FALSE(find_refusal(model, options));
  EXPECT_EQ(names_of(compile(model, options)),
            (std::vector<std::string>{"head_forward", "head_backward"}));
}

TEST(Fused, TheLargestShapesBreakNoRuleOfAnyChip) {
  for (const target::Chip& chip : target::chips()) {
    if (chip.name.size() > 2) continue;  // The rest have their generation's rules.
    for (const char* preset : {"stories110m", "qwen3-0.6b"}) {
      for (const EngineProgram& program :
           compile_preset(preset, Plan::kFused, 1, 2048, chip.name, 1).programs) {
        const auto findings = target::check(*program.files.tree, chip);
        EXPECT_EQ(target::first_error(findings), nullptr) << preset << ' ' << chip.name;
      }
    }
  }
}

TEST(Host, MemoryGrowsNoFasterThanTheTokens) {
  const auto bytes = [](int64_t rows, int64_t seq) {
    return planned_bytes(compile_preset("stories110m", Plan::kHost, rows, seq, "m4", 2));
  };
  EXPECT_LE(bytes(10, 256), 10 * bytes(1, 256));
  EXPECT_LE(bytes(1, 2560), 10 * bytes(1, 256));
  EXPECT_LT(bytes(1, 2560), sizeof(float) * 2560 * (32000 + 2 * 14000)) << "all the logits";
}

TEST(Fused, TheWeightFileHoldsOnlyTheRotaryTables) {
  const Schedule schedule = compile_preset("tiny", Plan::kFused, 2, 64);
  EXPECT_EQ(schedule.programs[0].files.weights.size(), 64 + 2 * (64 + 2 * 32 * 128));
  EXPECT_TRUE(schedule.programs[1].files.weights.empty());
}

TEST(Compile, AContractionIsCutShorterWhereThatIsPredictedToPay) {
  const graph::Model model = model::build_decoder({.vocab_size = 256,
                                                   .dim = 1024,
                                                   .hidden = 3072,
                                                   .layers = 1,
                                                   .heads = 16,
                                                   .kv_heads = 8,
                                                   .head_dim = 128});
  const auto matmuls = [&](int64_t rows) {
    Decisions options = device::decide(model, {.rows = rows, .seq = 256},
                                       {&target::find_chip("m4-max"), Plan::kClassic});
    options.micro_batch.rows = rows;  // The planner would take fewer.
    int64_t count = 0;
    for (const EngineProgram& program : compile(model, options).programs) {
      const mil::Program tree = *program.files.tree;
      count += std::ranges::count(tree.functions[0].operations, "matmul", &mil::Operation::op);
    }
    return count;
  };
  // Few tokens stay on the chip however long the contraction; 1,024 do not.
  EXPECT_EQ(matmuls(2), matmuls(1));
  EXPECT_GT(matmuls(4), matmuls(1));
}

TEST(Compile, NoPlanBreaksARuleOfAnyChip) {
  for (const char* chip : {"m1", "m3", "m5"}) {
    for (const char* preset : {"tiny", "stories110m", "qwen3-0.6b"}) {
      for (const Plan plan : kEnginePlans) {
        const Schedule schedule = compile_preset(preset, plan, 2, 250, chip, 1);
        for (const EngineProgram& program : schedule.programs) {
          const mil::Program tree = *program.files.tree;
          EXPECT_LE(tree.functions[0].inputs.size(), plan.packed ? 1 : 16);
          EXPECT_LE(tree.functions[0].outputs.size(), 16);
          for (const target::Finding& finding : target::check(tree, target::find_chip(chip))) {
            // Large operands are only slow, and packing is known to slice along the width.
            // Tiles of attention have any multiple of 64 keys, which only one report objects to.
            const bool expected = finding.rule == "R40" || (finding.rule == "R17" && plan.fused) ||
                                  (finding.rule == "R33" && plan.packed);
            EXPECT_TRUE(expected && finding.severity == target::Severity::kWarning)
                << preset << ' ' << name_of(plan) << ' ' << describe(finding, program.name);
          }
        }
      }
    }
  }
}

TEST(Compile, TheAbridgedModelHasTheSamePrograms) {
  const model::Config config = *model::find_preset("tiny");
  const model::Lora lora{4, 8, model::family_of(config).projections};
  for (const graph::Model& model :
       {model::build_decoder(config), model::build_decoder(config, lora)}) {
    for (const Plan plan : kEnginePlans) {
      Decisions options =
          device::decide(model, {.rows = 3, .seq = 50}, {&target::find_chip("m4"), plan});
      std::set<std::string> whole, alone;
      for (const EngineProgram& p : compile(model, options).programs) whole.insert(p.files.text);
      for (const bool of_head : {false, true}) {
        options.layers = of_head ? Plan::kHost : plan;
        options.head = of_head ? plan : Plan::kHost;
        for (const EngineProgram& p : compile(model.abridged(), options).programs)
          alone.insert(p.files.text);
      }
      EXPECT_TRUE(whole == alone) << name_of(plan);
      EXPECT_LT(whole.size(), 100) << "the budget of loaded programs";
    }
  }
}

TEST(Classic, HasSmallProgramsAndLeavesWeightGradientsToTheHost) {
  const Schedule schedule = compile_preset("tiny", Plan::kClassic, 1, 64);
  EXPECT_EQ(summarize(schedule).gradient_bytes, 0);
  EXPECT_EQ(summarize(schedule).dispatches, 4 * 8);
  EXPECT_EQ(std::ranges::count_if(schedule.steps, is_host_call<graph::Softmax>), 0);
  const Schedule split = compile_preset("tiny", Plan::kClassicHostSoftmax, 1, 64);
  EXPECT_EQ(std::ranges::count_if(split.steps, is_host_call<graph::Softmax>), 4 * 2);
}

TEST(Minimal, HasOneInputAndOneOutputAndOnlyOpsThatHaveRun) {
  const std::set<std::string> have_run = {"add",     "const",         "matmul",   "mul",
                                          "reshape", "slice_by_size", "transpose"};
  const Schedule schedule = compile_preset("qwen3-0.6b", Plan::kMinimal, 2, 256, "m1", 1);
  EXPECT_EQ(summarize(schedule).dispatches, 8 * summarize(schedule).micro_batches);
  for (const EngineProgram& program : schedule.programs) {
    const mil::Function& function = program.files.tree->functions.at(0);
    EXPECT_EQ(function.inputs.size(), 1);
    EXPECT_EQ(function.outputs.size(), 1);
    for (const mil::Operation& op : function.operations)
      EXPECT_TRUE(have_run.contains(op.op)) << op.op;
  }
}

TEST(Classic, WeightGradientsRunWhileTheEngineDoes) {
  const Schedule schedule = compile_preset("tiny", Plan::kClassic, 1, 64);
  std::set<int> busy;  // The slots of the latest call, until the host waits for one.
  int overlapped = 0;
  for (const Step& step : schedule.steps) {
    if (const auto* call = std::get_if<EngineCall>(&step.work)) {
      busy.clear();
      for (const int id : call->in) busy.insert(schedule.surfaces[id].index);
      for (const int id : call->out) busy.insert(schedule.surfaces[id].index);
    } else if (const auto* copy = std::get_if<Copy>(&step.work)) {
      for (const View& view : {copy->from, copy->to}) {
        if (view.space == Space::kSurface && busy.contains(schedule.surfaces[view.index].index))
          busy.clear();
      }
    } else if (is_host_call<graph::LinearWeightGrad>(step) && !busy.empty()) {
      ++overlapped;
    }
  }
  // All but the very last, which has no call left to hide behind.
  EXPECT_EQ(std::ranges::count_if(schedule.steps, is_host_call<graph::LinearWeightGrad>), 17);
  EXPECT_GE(overlapped, 16);
}

TEST(Host, StacksProjectionsAndCopiesNothing) {
  const Schedule schedule = compile_preset("tiny", Plan::kHost, 3, 50);
  EXPECT_EQ(std::ranges::count_if(schedule.steps, is_host_call<graph::Linear>), 4 * 4 + 1);
  EXPECT_EQ(summarize(schedule).host_copy_bytes, 0);
  EXPECT_EQ(schedule.decisions.micro_batch.seq, 50);
}

TEST(Host, ElementwiseCallsOverwriteAnInputThatIsSpent) {
  const Schedule schedule = compile_preset("tiny", Plan::kHost, 3, 50);
  const auto place = [&](const View& view) { return schedule.buffers[view.index].offset_bytes; };
  int in_place = 0;
  for (const Step& step : schedule.steps) {
    if (!is_host_call<graph::Add>(step) && !is_host_call<graph::SwiGluGrad>(step)) continue;
    const auto& call = std::get<HostCall>(step.work);
    in_place += place(call.out[0]) == place(call.in[0]) || place(call.out[0]) == place(call.in[1]);
  }
  EXPECT_EQ(in_place, 4 * (2 + 2 + 1));
}

TEST(Host, OnlyTheGradientThroughTheClassifierIsKeptFromInt16) {
  const Schedule schedule = device::plan(model::build_decoder(*model::find_preset("tiny")),
                                         {.seq = 64, .precision = Precision::kInt16}, {})
                                .schedule;
  int rounded = 0;
  for (const Step& step : schedule.steps) {
    const auto& call = std::get<HostCall>(step.work);
    rounded += call.int16;
    if (is_host_call<graph::LinearInputGrad>(step)) {
      const bool of_classifier = call.in[1].rows == 256;
      EXPECT_NE(call.int16, of_classifier);
    }
  }
  EXPECT_EQ(rounded, 3 * (4 * 4 + 1) - 1);
}

TEST(Compile, PadsTheSequenceAndSharesRowsEvenlyAmongMicroBatches) {
  const Schedule schedule = compile_preset("tiny", Plan::kFused, 10, 200);
  EXPECT_EQ(schedule.decisions.micro_batch.seq, 256);
  EXPECT_EQ(schedule.decisions.micro_batch.rows, 5);
  EXPECT_EQ(summarize(schedule).micro_batches, 2);
}

TEST(Compile, WithoutABackwardPassMemoryDoesNotGrowWithDepth) {
  model::Config config = *model::find_preset("tiny");
  const Decisions options{.request = {Goal::kLoss, 2, 64}, .micro_batch = {2, 64}};
  const size_t shallow = planned_bytes(compile(model::build_decoder(config), options));
  config.layers = 40;
  EXPECT_EQ(planned_bytes(compile(model::build_decoder(config), options)), shallow);
}

}  // namespace
}  // namespace propane::compiler
