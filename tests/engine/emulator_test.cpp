// The emulator as an engine: what it accepts, refuses, counts and reports.
#include "engine/emu/emulator.h"

#include <gmock/gmock.h>

#include <cmath>
#include <thread>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/parallel.h"
#include "base/rng.h"
#include "engine/emu/ops/call.h"
#include "engine/probes.h"
#include "mil/parser.h"

namespace propane::engine {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Values = std::vector<float>;

std::unique_ptr<Emulator> emulator(const char* chip = "m4",
                                   Numerics numerics = Numerics::kFaithful) {
  return make_emulator(target::find_chip(chip), numerics);
}

// The body starts on line 3.
std::string program(std::string_view inputs, std::string_view body,
                    std::string_view outputs = "y") {
  return fmt::format("program(1.3) {{\nfunc main<ios18>({}) {{\n{}\n}} -> ({}); }}", inputs, body,
                     outputs);
}

template <class Action>
std::string failure(const Action& action) {
  try {
    action();
  } catch (const DeviceError& error) {
    return error.what();
  }
  return "accepted";
}

std::string refusal(const std::string& text, Bytes weights = {}, const char* chip = "m4") {
  return failure([&] { emulator(chip)->compile(text, weights); });
}

Values normal(int64_t count, uint64_t seed) {
  Rng rng(seed);
  Values values(count);
  for (float& v : values) v = rng.normal();
  return values;
}

std::string doubling() {
  return program("tensor<fp16, [3, 5]> x", "tensor<fp16, [3, 5]> y = add(x = x, y = x);");
}

TEST(TensorType, PadsRowsTo64Bytes) {
  EXPECT_EQ((TensorType{"fp16", {2, 3, 1}}).size_bytes(), 6 * 64);
  EXPECT_EQ((TensorType{"fp16", {32}}).row_bytes(), 64);
  EXPECT_EQ((TensorType{"fp32", {17}}).row_bytes(), 128);
  EXPECT_EQ((TensorType{"bool", {65}}).row_bytes(), 128);
  EXPECT_EQ((TensorType{"int8", {}}).size_bytes(), 64);
}

TEST(Emulator, BindsPortsBySortedName) {
  const auto engine = emulator();
  const auto loaded = engine->compile(
      program(
          "tensor<fp16, [1]> b, tensor<fp16, [1]> a10, tensor<fp16, [1]> a2",
          "tensor<fp16, [1]> z = sub(x = b, y = a10); tensor<fp16, [1]> y = mul(x = z, y = a2);",
          "z, y"),
      {});
  const auto named = [](const char* name) { return testing::Field(&Port::name, name); };
  EXPECT_THAT(loaded->inputs(), ElementsAre(named("a10"), named("a2"), named("b")));
  EXPECT_THAT(loaded->outputs(), ElementsAre(named("y"), named("z")));
  EXPECT_EQ(run_on_arrays(*engine, *loaded, {{"b", {7}}, {"a10", {2}}, {"a2", {3}}}),
            (Arrays{{"y", {15}}, {"z", {5}}}));
}

TEST(Emulator, ReadsAndWritesPaddedRows) {
  const auto engine = emulator();
  const auto x = engine->allocate({"fp16", {3, 5}}), y = engine->allocate({"fp16", {3, 5}});
  {
    const Mapping mapping(*x, Access::kWrite);
    reinterpret_cast<uint16_t*>(mapping.data())[2 * 32 + 4] = 0x3C00;
  }
  engine->compile(doubling(), {})->run(std::array{x.get()}, std::array{y.get()});
  const Mapping mapping(*y, Access::kRead);
  EXPECT_EQ(reinterpret_cast<const uint16_t*>(mapping.data())[2 * 32 + 4], 0x4000);
}

TEST(Emulator, RefusesBadSurfaces) {
  const auto engine = emulator();
  const auto loaded = engine->compile(doubling(), {});
  const auto x = engine->allocate({"fp16", {3, 5}}), y = engine->allocate({"fp16", {3, 5}});
  const auto packed = engine->allocate({"fp16", {15}});
  const auto run = [&](const std::vector<Surface*>& in, const std::vector<Surface*>& out) {
    return failure([&] { loaded->run(in, out); });
  };
  EXPECT_THAT(run({packed.get()}, {y.get()}), HasSubstr("input `x`, fp16 [3, 5], needs 192 bytes"));
  EXPECT_THAT(run({x.get()}, {packed.get()}), HasSubstr("output `y`"));
  EXPECT_THAT(run({x.get(), x.get()}, {y.get()}), HasSubstr("given 2 surfaces"));
  EXPECT_THAT(run({nullptr}, {y.get()}), HasSubstr("no emulated surface"));
  {
    const Mapping mapping(*y, Access::kRead);
    EXPECT_THAT(run({x.get()}, {y.get()}), HasSubstr("`y` is still mapped"));
  }
  EXPECT_EQ(engine->counters().dispatches, 0);
  EXPECT_EQ(run({x.get()}, {y.get()}), "accepted");
  EXPECT_THROW(engine->allocate({"fp16", {0}}), DeviceError);
  EXPECT_THROW(engine->allocate({"fp16", {1 << 30, 1 << 30, 1 << 30}}), DeviceError);
}

TEST(Emulator, CapsLoadedProgramsButNotCompiles) {
  const auto engine = emulator();
  std::vector<std::unique_ptr<Program>> loaded(target::kMaxLoadedPrograms);
  for (auto& one : loaded) one = engine->compile(doubling(), {});
  EXPECT_THAT(failure([&] { engine->compile(doubling(), {}); }), HasSubstr("119 programs"));
  loaded.pop_back();
  for (int i = 0; i < 20; ++i) engine->compile(doubling(), {});
  EXPECT_EQ(engine->counters().loaded, 118);
}

TEST(Emulator, RefusesWhatTheChipWould) {
  const std::string wide =
      program("tensor<fp16, [1, 32000]> x", "tensor<fp16, [1, 32000]> y = abs(x = x);");
  EXPECT_THAT(refusal(wide, {}, "m1"), HasSubstr("[R2"));
  EXPECT_EQ(refusal(wide, {}, "m4"), "accepted");
}

TEST(Emulator, RefusesBadProgramsByLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"tensor<fp16, [4, 3]> y = abs(x = x);", "[4, 3]"},
      {"tensor<fp16, [3, 4]> y = abs(x = w);", "`w`"},
      {"tensor<fp16, [3, 4]> y = abs(x = x, z = x);", "`z`"},
      {"tensor<fp16, [3, 4]> y = matmul(x = x, y = x);", "matmul"},
      {"tensor<fp16, [3, 4]> y = atan(x = x);", "atan: the emulator does not run this op"},
      {"tensor<fp16, [1, 3, 4]> z = expand_dims(x = x, axes = tensor<int32, [1]>([0])); "
       "tensor<fp16, [1, 1, 4]> y = conv(x = z, weight = tensor<fp16, [1, 3, 1]>([1, 2, 3]));",
       "conv: the emulator runs only 2-D"},
      {"tensor<fp16, [3, 4]> y = abs(x = x", ""},
      {"tensor<fp16, [3, 5]> y = reshape(x = x, shape = tensor<int32, [2]>([0, 5]));", "[0, 5]"},
      {"tensor<fp16, [4, 3]> y = reshape(x = x, shape = tensor<int32, [2]>([0, -1]));", "[3, 4]"},
      {"tensor<fp16, [3, 4]> y = layer_norm(x = x, axes = tensor<int32, [1]>([2]));", "axis 2"},
      {"tensor<fp16, [3, 4]> y = layer_norm(x = x, gamma = tensor<fp16, [1]>([2]));", "`gamma`"},
      {"tensor<fp16, [3, 4]> y = softmax(x = x, axis = x);", "`axis`"},
      {"tensor<fp16, [3, 4]> y = gelu(x = x, mode = string(\"FAST\"));", "\"EXACT\""},
      {"tensor<fp16, [3, 4]> y = clip(x = x, alpha = x, beta = x);", "`alpha`"},
  };
  for (const auto& [body, cause] : cases) {
    EXPECT_THAT(refusal(program("tensor<fp16, [3, 4]> x", body)),
                AllOf(testing::ContainsRegex("^model.mil:[34]:"), HasSubstr(cause)))
        << body;
  }
}

// Under a sanitizer, this also shows that no argument can lead a kernel outside its tensors.
TEST(Emulator, RunsOrRefusesAnyChangeToAnArgument) {
  const std::string text = program("tensor<fp16, [1, 4, 3, 6]> x", R"(
    tensor<fp16, [2, 2, 2, 1]> w = constexpr_lut_to_dense()[indices = tensor<uint8, [1]>([77]),
        lut = tensor<fp16, [2]>([1, 2]), shape = tensor<uint32, [4]>([2, 2, 2, 1])];
    tensor<fp16, [1, 2, 3, 3]> a = conv(x = x, weight = w, groups = int32(2),
        strides = tensor<int32, [2]>([1, 2]), dilations = tensor<int32, [2]>([1, 1]),
        pad_type = string("custom"), pad = tensor<int32, [4]>([1, 0, 0, 0]));
    tensor<fp16, [1, 2, 2, 1]> b = slice_by_index(x = a, begin = tensor<int32, [4]>([0, 0, 2, 1]),
        end = tensor<int32, [4]>([1, 2, 0, 3]), stride = tensor<int32, [4]>([1, 1, -1, 2]));
    tensor<fp16, [1, 2, 4, 3]> c = pad(x = b, pad = tensor<int32, [4]>([1, 1, 0, 2]));
    tensor<fp16, [1, 1, 4, 3]> d, tensor<fp16, [1, 1, 4, 3]> e = split(x = c, axis = int32(1),
        split_sizes = tensor<int32, [2]>([1, 1]));
    tensor<fp16, [1, 1, 4, 6]> f = concat(values = (d, e), axis = int32(3), interleave = bool(true));
    tensor<fp16, [1, 6, 4]> g = reshape(x = f, shape = tensor<int32, [3]>([0, -1, 4]));
    tensor<fp16, [1, 6, 4]> h = layer_norm(x = g, axes = tensor<int32, [2]>([0, 2]));
    tensor<int8, [1, 6, 4]> i = quantize(input = h, scale = tensor<fp16, [4]>([1, 1, 1, 1]),
        axis = int32(2), output_dtype = string("int8"));
    tensor<fp16, [1, 6, 4]> j = dequantize(input = i, scale = fp16(1));
    tensor<fp16, [2, 6, 4]> k = tile(x = j, reps = tensor<int32, [3]>([2, 1, 1]));
    tensor<fp16, [2, 3, 4]> l = slice_by_size(x = k, begin = tensor<int32, [3]>([0, 2, 0]),
        size = tensor<int32, [3]>([-1, 3, 4]));
    tensor<fp16, [3, 2, 4]> m = transpose(x = l, perm = tensor<int32, [3]>([1, 0, 2]));
    tensor<fp16, [2]> y = reduce_sum(x = m, axes = tensor<int32, [2]>([0, 2]));)");
  const auto engine = emulator("m1");
  const auto runs = [&](const std::string& changed) {
    return failure([&] {
             const auto loaded = engine->compile(changed, {});
             const int64_t count = loaded->inputs()[0].type.shape.elements();
             run_on_arrays(*engine, *loaded, {{"x", normal(count, 1)}});
           }) == "accepted";
  };
  ASSERT_TRUE(runs(text)) << refusal(text);
  int accepted = 0, refused = 0;
  for (size_t at = 1; at < text.size(); ++at) {
    if (std::isdigit(text[at]) == 0 || std::isalnum(text[at - 1]) != 0) continue;
    for (const char* number : {"0", "-1", "1", "3", "-5", "2147483647", "-2147483648"}) {
      ++(runs(std::string(text).replace(at, 1, number)) ? accepted : refused);
    }
  }
  EXPECT_GT(accepted, 100);
  EXPECT_GT(refused, 500);
}

TEST(Emulator, HasNoOpThatTheManualLacks) {
  const MappedFile manual(PROPANE_SOURCE_DIR "/docs/emulator.md");
  const std::string_view from = manual.text().substr(manual.text().find("\n## Ops"));
  const std::string section(from.substr(0, from.find("\n## ", 1)));
  for (const auto ops :
       {emu::elementwise_ops(), emu::layer_ops(), emu::quantization_ops(), emu::shape_ops()}) {
    for (const auto& op : ops) EXPECT_THAT(section, HasSubstr(fmt::format("`{}`", op.name)));
  }
}

TEST(Emulator, RefusesAProgramTooLargeForMemory) {
  const std::string huge = "tensor<fp16, [1, 16384, 16384, 16384]>";
  EXPECT_THAT(refusal(program(huge + " x", huge + " y = abs(x = x);")), HasSubstr("too large"));
}

TEST(Emulator, RefusesWeightsThatDoNotFit) {
  Sketch s, other;
  const std::string x = s.input({4}, {1, 2, 3, 4});
  s.op("mul", {4}, {{"x", x}, {"y", s.weights({4}, {5, 6, 7, 8})}});
  other.weights({3}, {1, 2, 3});
  EXPECT_EQ(s.run(*emulator()), (Values{5, 12, 21, 32}));
  EXPECT_THAT(refusal(s.text()), HasSubstr("weight.bin"));
  EXPECT_THAT(refusal(s.text(), other.weight_file()), HasSubstr("holds 3 of fp16, not fp16 [4]"));
}

// coremltools' own shape rules go wrong on these, so the test against it leaves them out.
TEST(Emulator, FollowsNumPyWhereCoremltoolsCannot) {
  const Values counts = {1, 2, 3, 4, 5, 6};
  Sketch by_vector, from_end;
  const std::string x = by_vector.input({3, 1, 2}, counts);
  by_vector.matmul({3, 1}, x, by_vector.input({2}, {10, 1}));
  EXPECT_EQ(by_vector.run(*emulator()), (Values{12, 34, 56}));
  from_end.slice({2, 2}, from_end.input({3, 2}, counts), {-2, 0});
  EXPECT_EQ(from_end.run(*emulator()), (Values{3, 4, 5, 6}));
}

TEST(Emulator, CountsItsWork) {
  Sketch s;
  const std::string x = s.input({1, 2, 3, 40}, normal(240, 1));
  s.matmul({1, 2, 3, 5}, x, s.input({1, 2, 5, 40}, normal(400, 2)), false, true);
  const auto engine = emulator();
  const auto loaded = engine->compile(s.text(), {});
  for (int i = 0; i < 3; ++i) run_on_arrays(*engine, *loaded, s.inputs());
  const Emulator::Counters counters = engine->counters();
  EXPECT_EQ(counters.dispatches, 3);
  EXPECT_EQ(counters.matmul_flops, 3 * 2 * (2 * 3 * 5 * 40));
  EXPECT_EQ(counters.bytes_in, 3 * 16 * 128);
  EXPECT_EQ(counters.bytes_out, 3 * 6 * 64);
}

TEST(Emulator, ReusesScratchMemoryWithinAndBetweenPrograms) {
  const Shape shape = {64, 64};
  Sketch s;
  const std::string x = s.input(shape, Values(4096, 1));
  std::string sum = x;
  for (int i = 0; i < 50; ++i) {
    sum = s.op("add", shape, {{"x", sum}, {"y", x}});
    sum = s.op("reshape", shape, {{"x", sum}, {"shape", mil::int32_vector({64, -1})}});
  }
  const auto engine = emulator();
  const auto other = engine->compile(s.text(), {});
  EXPECT_THAT(s.run(*engine), Each(51));
  EXPECT_EQ(engine->counters().scratch_bytes, sizeof(float) * 3 * 4096);
}

TEST(Emulator, WideSumsHaveNeitherFloorNorCeiling) {
  Sketch s;
  const std::string x = s.input({2, 2}, {0x1p-10F, 0x1p-10F, 200, 200});
  s.matmul({2, 2}, x, x, false, true);
  EXPECT_THAT(s.run(*emulator()), ElementsAre(0, 0.390625, 0.390625, INFINITY));
  Sketch t;
  const std::string y = t.input({2, 2}, {0x1p-10F, 0x1p-10F, 160, 160});
  t.matmul({2, 2}, y, y, false, true);
  EXPECT_THAT(t.run(*emulator("m3")), ElementsAre(0, 0.3125, 0.3125, 0));
  EXPECT_THAT(t.run(*emulator("m3", Numerics::kWide)),
              ElementsAre(0x1p-19F, 0.3125, 0.3125, 51200));
}

TEST(Emulator, RunsWronglyWhatTheChipDoes) {
  Sketch odd;
  odd.slice({1, 1, 1, 4095}, odd.input({1, 1, 1, 4096}, normal(4096, 1)), {0, 0, 0, 1});
  Sketch softmax;
  softmax.op("softmax", {1, 15744}, {{"x", softmax.input({1, 15744}, normal(15744, 1))}});
  const auto error_on_m3 = [](const Sketch& s) {
    const Values wrong = s.run(*emulator("m3")), right = s.run(*emulator("m4"));
    double error = 0, size = 0;
    for (size_t i = 0; i < right.size(); ++i) {
      error += std::pow(wrong[i] - right[i], 2);
      size += std::pow(right[i], 2);
    }
    return std::sqrt(error / size);
  };
  EXPECT_THAT(error_on_m3(odd), AllOf(testing::Ge(0.02), testing::Lt(0.03)));
  EXPECT_NEAR(error_on_m3(softmax), 0.974, 0.001);
}

TEST(Emulator, GivesTheSameBitsOnAnyThreads) {
  // A long contraction with few results tempts a GEMM to share the contraction among threads.
  for (const int64_t side : {1, 40, 200}) {
    Sketch s;
    const std::string x = s.input({1, 2, side, 4000}, normal(side * 8000, 1));
    const Shape square = {1, 2, side, side};
    const std::string y = s.matmul(square, x, s.input({1, 2, 4000, side}, normal(side * 8000, 2)));
    s.op("sub", square, {{"x", y}, {"y", s.reduce("reduce_sum", {1, 2, 1, side}, y, 2)}});
    for (const Numerics numerics : {Numerics::kFaithful, Numerics::kWide}) {
      const auto engine = emulator("m1", numerics);
      set_thread_count(1);
      const Values alone = s.run(*engine);
      for (const int threads : {2, 5}) {
        set_thread_count(threads);
        const auto loaded = engine->compile(s.text(), {});
        Values beside;
        std::thread worker(
            [&] { beside = run_on_arrays(*engine, *loaded, s.inputs()).begin()->second; });
        EXPECT_TRUE(s.run(*emulator("m1", numerics)) == alone) << side << " on " << threads;
        worker.join();
        EXPECT_TRUE(beside == alone) << side << " on " << threads;
      }
    }
  }
  set_thread_count(0);
}

std::vector<std::string> trace_of(const char* chip, const std::string& body, const Values& x) {
  const auto engine = emulator(chip);
  Trace trace;
  const auto loaded =
      engine->load(mil::parse(program("tensor<fp16, [1, 4]> x", body)), {.trace = &trace});
  run_on_arrays(*engine, *loaded, {{"x", x}});
  std::vector<std::string> lines;
  for (const RangeFault& f : trace) {
    lines.push_back(fmt::format("{}:{} {} {} {}", f.value, f.line,
                                f.kind == RangeFault::Kind::kOverflow ? "over" : "under", f.count,
                                f.unrounded));
  }
  return lines;
}

TEST(Trace, NamesTheValueThatLeavesTheRangeAndNotThoseThatInherit) {
  const std::string body =
      "tensor<fp16, [1, 4]> a = abs(x = x);\n"
      "tensor<fp16, [1, 4]> b = mul(x = a, y = a);\n"
      "tensor<fp16, [1, 4]> y = add(x = b, y = a);";
  EXPECT_THAT(trace_of("m4", body, {1, 2, 3, 0}), IsEmpty());
  EXPECT_THAT(trace_of("m4", body, {1, 300, 400, 0}), ElementsAre("b:4 over 2 90000"));
  EXPECT_THAT(trace_of("m4", body, {1, 0x1p-14F, 1, 0}), ElementsAre(HasSubstr("b:4 under 1")));
}

TEST(Trace, SeesTheAccumulatorsLimits) {
  const std::string body =
      "tensor<fp16, [1, 1]> y = matmul(x = x, y = tensor<fp16, [4, 1]>([[0x1p-3], [2], [2], "
      "[2]]));";
  for (const char* chip : {"m1", "m3", "m4"}) {
    EXPECT_THAT(trace_of(chip, body, {0, 10000, 10000, -10000}), ElementsAre("y:3 over 1 20000"));
    EXPECT_THAT(trace_of(chip, body, {0x1p-15F, 0, 0, 0}), ElementsAre(HasSubstr("y:3 under 1")));
    EXPECT_THAT(trace_of(chip, body, {8, 4096, -4096, 0}), IsEmpty());
  }
}

// The first elements of each answer, as published for that chip: docs/emulator.md has the sources.
TEST(Probes, GiveThePublishedAnswers) {
  struct Case {
    const char* probe;
    std::vector<const char*> chips;
    Values answer;
  };
  const Case cases[] = {
      {"accumulator-floor", {"m3", "m4", "m5"}, {0x1p-10F, 0x1p-9F, -0x1p-9F, 0, 0}},
      {"accumulator-ceiling", {"m1", "m2", "m4", "m5"}, {32752, INFINITY}},
      {"partial-sum-ceiling", {"m1"}, {INFINITY, INFINITY}},
      {"partial-sum-ceiling", {"m3"}, {0, 0}},
      {"accumulator-tie", {"m1"}, {2048}},
      {"accumulator-tie", {"m3", "m5"}, {2050}},
      {"four-lanes", {"m1"}, {16, 4}},
      {"four-lanes", {"m3"}, {16, 16, 16}},
      {"add-tie", {"m3"}, {1.0009765625, -1.0009765625}},
      {"mul-tie", {"m3"}, {1.5048828125, -1.5048828125}},
      {"reduce-tie", {"m2", "m4", "m5"}, {2050}},
      {"reduce-range", {"m1"}, {60000}},
      {"special-sums", {"m1"}, {INFINITY, 0, 0, 0x1p-24F}},
      {"special-products", {"m1"}, {0, 0, 0x1p-24F, INFINITY}},
      {"width-slice", {"m1", "m2"}, {4094, INFINITY}},
      {"width-slice", {"m4", "m5"}, {4094, 4096, -4096, 60000}},
      {"int8", {"m3"}, {0.125, 0.25, -0.375, 15.875, -16}},
  };
  const std::vector<Probe> probes = numeric_probes();
  for (const Case& c : cases) {
    const auto probe = std::ranges::find(probes, c.probe, &Probe::name);
    ASSERT_NE(probe, probes.end());
    for (const char* chip : c.chips) {
      Values answer = probe->program.run(*emulator(chip));
      answer.resize(c.answer.size());
      EXPECT_EQ(answer, c.answer) << c.probe << " on " << chip;
    }
  }
}

TEST(Probes, RunOnEveryChipAndTellWideSumsFromFaithful) {
  for (const target::Chip& chip : target::chips()) {
    std::vector<std::string> differing;
    for (const Probe& probe : numeric_probes()) {
      const Values wide = probe.program.run(*make_emulator(chip, Numerics::kWide));
      const Values faithful = probe.program.run(*make_emulator(chip, Numerics::kFaithful));
      if (!probe.differences(wide, faithful).empty()) differing.push_back(probe.name);
    }
    EXPECT_THAT(differing, testing::IsSupersetOf({"accumulator-floor", "accumulator-ceiling",
                                                  "matmul", "matmul-small", "conv-1x1"}));
  }
}

TEST(Probes, AllowNoNanAndOnlyTheirTolerance) {
  const Values expected = {0, 1, 100, INFINITY, 5, INFINITY};
  const Values answer = {-0.0F, 1.005F, 100.5F, INFINITY, NAN, 65504};
  EXPECT_THAT(Probe{}.differences(answer, expected), ElementsAre(0, 1, 2, 4, 5));
  EXPECT_THAT(Probe{.tolerance = 0.01F}.differences(answer, expected), ElementsAre(4, 5));
}

}  // namespace
}  // namespace propane::engine
