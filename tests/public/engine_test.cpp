// propane/engine.h on the emulator, against sums done here.
#include "propane/engine.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <thread>
#include <vector>

#include "base/dtype.h"
#include "mil/weight_file.h"
#include "support/messages.h"

namespace propane {
namespace {

using Floats = std::vector<float>;

std::string blob(const char* type, uint64_t offset, const char* file = "weight") {
  return fmt::format(
      R"({}(BLOBFILE(path = string("@model_path/weights/{}.bin"), offset = uint64({}))))", type,
      file, offset);
}

// The rows of x and y are short of 64 bytes, so the engine pads them.
std::string times(const std::string& weight) {
  return R"(program(1.3) { func main<ios18>(tensor<fp16, [3, 5]> x) {
    tensor<fp16, [2, 3]> w = )" +
         weight + R"(;
    tensor<fp16, [2, 5]> y = matmul(x = w, y = x);
  } -> (y); })";
}

std::string constant(const std::string& value) { return "const()[val = " + value + "]"; }

testing::AssertionResult ok(propane_status status) {
  if (status == PROPANE_OK) return testing::AssertionSuccess();
  return testing::AssertionFailure() << propane_last_error();
}

testing::AssertionResult fails(propane_status status, std::string_view words,
                               propane_status expected = PROPANE_ERROR_INVALID) {
  if (status != expected) return testing::AssertionFailure() << "the status is " << status;
  return test::mentions(propane_last_error(), words);
}

class CEngine : public testing::Test {
 protected:
  static constexpr const char* kMatrix = "tensor<fp16, [2, 3]>";

  void SetUp() override {
    ASSERT_TRUE(ok(propane_engine_open("emu", nullptr, nullptr, &engine_)));
    ASSERT_TRUE(ok(propane_weights_new(&weights_)));
  }
  ~CEngine() override {
    propane_engine_free(engine_);  // Before its program.
    propane_program_free(program_);
    propane_weights_free(weights_);
  }

  propane_status compile(const std::string& text) {
    propane_program_free(program_);
    return propane_compile(engine_, text.c_str(), propane_weights_data(weights_),
                           propane_weights_size(weights_), &program_);
  }
  void compile_product() {
    ASSERT_TRUE(ok(propane_weights_add_fp16(weights_, w_.data(), 2, 3, false, &offset_)));
    ASSERT_TRUE(ok(compile(times(constant(blob(kMatrix, offset_))))));
  }
  Floats run() {
    Floats y(10);
    EXPECT_TRUE(ok(propane_write_floats(program_, "x", x_.data(), x_.size())));
    EXPECT_TRUE(ok(propane_evaluate(program_)));
    EXPECT_TRUE(ok(propane_read_floats(program_, "y", y.data(), y.size())));
    return y;
  }
  [[nodiscard]] Floats product(const Floats& w) const {
    Floats y(10);
    for (size_t i = 0; i < y.size(); ++i) {
      for (size_t k = 0; k < 3; ++k) y[i] += w[i / 5 * 3 + k] * x_[k * 5 + i % 5];
    }
    return y;
  }

  const Floats w_ = {1, -2, 3, 0.5, 7, -4};
  const Floats x_ = {1, 2, 3, 4, 5, -1, 0, 2, 6, -3, 8, 1, -5, 2, 4};
  uint64_t offset_ = 0;
  propane_engine* engine_ = nullptr;
  propane_weights* weights_ = nullptr;
  propane_program* program_ = nullptr;
};

TEST_F(CEngine, RunsOnBytesAndFloatsAndOutlivesItsEngine) {
  compile_product();
  EXPECT_EQ(offset_, 64);
  EXPECT_EQ(propane_engine_compile_count(engine_), 1);
  propane_engine_free(std::exchange(engine_, nullptr));

  ASSERT_EQ(propane_input_count(program_), 1);
  ASSERT_EQ(propane_output_count(program_), 1);
  EXPECT_EQ(propane_input(program_, 1), nullptr);
  const propane_port& port = *propane_input(program_, 0);
  EXPECT_EQ(fmt::format("{} {} {} {}x{} {} {}", port.name, port.dtype, port.rank, port.shape[0],
                        port.shape[1], port.elements, port.size_bytes),
            "x fp16 2 3x5 15 30");

  std::vector<uint16_t> in(15), out(10);
  for (size_t i = 0; i < in.size(); ++i) in[i] = to_f16(-x_[i]);
  ASSERT_TRUE(ok(propane_write(program_, "x", in.data(), 30)));
  ASSERT_TRUE(ok(propane_evaluate(program_)));
  ASSERT_TRUE(ok(propane_read(program_, "y", out.data(), 20)));
  for (size_t i = 0; i < out.size(); ++i) EXPECT_EQ(from_f16(out[i]), -product(w_)[i]);
  EXPECT_EQ(run(), product(w_));
}

TEST_F(CEngine, TransposesAndQuantizesWeights) {
  ASSERT_TRUE(ok(propane_weights_add_fp16(weights_, w_.data(), 3, 2, true, &offset_)));
  ASSERT_TRUE(ok(compile(times(constant(blob(kMatrix, offset_))))));
  EXPECT_EQ(run(), product({1, 3, 7, -2, 0.5, -4}));

  // The scales are 1/4 and 1/64.
  const Floats w = {31.75, -2.1, 3, 0.5, -127.0F / 64, 0.02};
  uint64_t scales = 0;
  ASSERT_TRUE(ok(propane_weights_add_quantized(weights_, w.data(), 2, 3, &offset_, &scales)));
  ASSERT_TRUE(ok(compile(times(fmt::format(
      "constexpr_affine_dequantize()[axis = int32(0), zero_point = int8(0), quantized_data = {}, "
      "scale = {}]",
      blob("tensor<int8, [2, 3]>", offset_), blob("tensor<fp16, [2]>", scales))))));
  EXPECT_EQ(run(), product({31.75, -2, 3, 0.5, -127.0F / 64, 1.0F / 64}));
  EXPECT_EQ(propane_engine_compile_count(engine_), 2);
}

TEST_F(CEngine, QuantizesRowsOfAnySizeToWithinHalfAStep) {
  const Floats w = {0, 0, 1e-9, -1e-9, 1.1e-5, 3e-6, -65504, 300, 0.3, -0.7};
  uint64_t scales_offset = 0;
  ASSERT_TRUE(
      ok(propane_weights_add_quantized(weights_, w.data(), 5, 2, &offset_, &scales_offset)));
  const Bytes file(static_cast<const std::byte*>(propane_weights_data(weights_)),
                   propane_weights_size(weights_));
  uint16_t scales[5];
  std::memcpy(scales, mil::read_blob(file, scales_offset).data.data(), sizeof(scales));
  for (size_t i = 0; i < w.size(); ++i) {
    const float scale = from_f16(scales[i / 2]);
    const auto whole = static_cast<int8_t>(mil::read_blob(file, offset_).data[i]);
    EXPECT_NEAR(whole * scale, w[i], scale / 2) << i;
  }
}

TEST_F(CEngine, JoinsWeightFiles) {
  const Floats other = {2, 2, -1, 4, 0, 1};
  ASSERT_TRUE(ok(propane_weights_add_fp16(weights_, w_.data(), 2, 3, false, &offset_)));
  const std::string first(static_cast<const char*>(propane_weights_data(weights_)),
                          propane_weights_size(weights_));
  propane_weights_free(weights_);
  ASSERT_TRUE(ok(propane_weights_new(&weights_)));
  ASSERT_TRUE(ok(propane_weights_add_fp16(weights_, other.data(), 2, 3, false, &offset_)));
  const propane_weight_file files[] = {
      {"@model_path/weights/a.bin", first.data(), first.size()},
      {"@model_path/weights/b.bin", propane_weights_data(weights_), propane_weights_size(weights_)},
      {"@model_path/weights/a.bin", first.data(), first.size()}};
  const std::string text =
      times(fmt::format("sub(x = {}, y = {})", blob(kMatrix, 64, "a"), blob(kMatrix, 64, "b")));
  EXPECT_TRUE(fails(propane_compile_files(engine_, text.c_str(), files, 1, &program_), "b.bin",
                    PROPANE_ERROR_DEVICE));
  EXPECT_TRUE(fails(propane_compile_files(engine_, text.c_str(), files, 3, &program_), "twice"));
  ASSERT_TRUE(ok(propane_compile_files(engine_, text.c_str(), files, 2, &program_)));
  EXPECT_EQ(run(), product({-1, -4, 4, -3.5, 7, -5}));
}

TEST_F(CEngine, ChecksNamesSizesAndOrder) {
  compile_product();
  Floats y(10);
  EXPECT_TRUE(fails(propane_evaluate(program_), "`x` has no value"));
  EXPECT_TRUE(fails(propane_read_floats(program_, "y", y.data(), 10), "evaluate the program"));
  EXPECT_TRUE(fails(propane_write(program_, "x", x_.data(), 60), "30 bytes, not 60"));
  EXPECT_TRUE(fails(propane_write_floats(program_, "x", x_.data(), 14), "15 values, not 14"));
  EXPECT_TRUE(fails(propane_write_floats(program_, "y", y.data(), 10), "its inputs are: x"));
  EXPECT_TRUE(fails(propane_write(program_, "x", nullptr, 30), "`data` is NULL"));
  EXPECT_TRUE(fails(propane_write(program_, nullptr, y.data(), 30), "`input` is NULL"));
  EXPECT_TRUE(fails(propane_evaluate(nullptr), "propane_evaluate: `program` is NULL"));
  EXPECT_EQ(run(), product(w_));
  EXPECT_TRUE(fails(propane_read(program_, "y", y.data(), 19), "20 bytes, not 19"));
  EXPECT_TRUE(fails(propane_read_floats(program_, "y", y.data(), 9), "10 values, not 9"));

  std::thread([] { EXPECT_STREQ(propane_last_error(), ""); }).join();

  ASSERT_TRUE(ok(compile(R"(program(1.3) { func main<ios18>(tensor<int8, [2]> x) {
    tensor<fp16, [2]> y = dequantize(input = x, scale = fp16(1)); } -> (y); })")));
  for (const float value : {128.0F, 0.5F, NAN}) {
    const float values[] = {-128, value};
    EXPECT_TRUE(fails(propane_write_floats(program_, "x", values, 2), "from -128 to 127"));
  }
}

TEST_F(CEngine, RefusesBadProgramsEnginesAndWeights) {
  compile_product();
  EXPECT_TRUE(fails(compile("program(1.3) {"), "model.mil:1:", PROPANE_ERROR_DEVICE));
  EXPECT_EQ(program_, nullptr);
  EXPECT_TRUE(fails(compile(times(constant(blob(kMatrix, 640)))), "640", PROPANE_ERROR_DEVICE));
  EXPECT_EQ(propane_engine_compile_count(engine_), 1);
  EXPECT_TRUE(fails(propane_compile(engine_, "", nullptr, 8, &program_), "`weights` is NULL"));

  propane_engine* other = engine_;
  EXPECT_TRUE(fails(propane_engine_open("cpu", nullptr, nullptr, &other), "choose ane or emu"));
  EXPECT_EQ(other, nullptr);
  EXPECT_TRUE(fails(propane_engine_open("emu", "m99", nullptr, &other), "m99"));
  EXPECT_TRUE(fails(propane_engine_open("emu", "m1", "exact", &other), "faithful or wide"));
  EXPECT_TRUE(fails(propane_engine_open("emu", nullptr, nullptr, nullptr), "NULL"));

  const size_t size = propane_weights_size(weights_);
  const float* w = w_.data();
  const float bad[] = {1, NAN};
  EXPECT_TRUE(fails(propane_weights_add(weights_, "string", w, 4, &offset_), "no weight file"));
  EXPECT_TRUE(fails(propane_weights_add(weights_, "fp16", w, 3, &offset_), "whole number"));
  EXPECT_TRUE(fails(propane_weights_add(weights_, "int8", w, SIZE_MAX, &offset_), "memory"));
  EXPECT_TRUE(fails(propane_weights_add_fp16(weights_, w, 0, 3, false, &offset_), "empty"));
  EXPECT_TRUE(fails(
      propane_weights_add_fp16(weights_, w, size_t{1} << 32, size_t{1} << 32, false, &offset_),
      "memory"));
  EXPECT_TRUE(fails(propane_weights_add_quantized(weights_, bad, 1, 2, &offset_, &offset_), "nan"));
  EXPECT_EQ(propane_weights_size(weights_), size);
}

TEST_F(CEngine, ChecksAndCompilesForTheChipThatIsNamed) {
  const char* text = R"(program(1.3) { func main<ios18>(tensor<fp16, [4, 32]> x) {
    tensor<fp16, [4, 32]> y = sin(x = x); } -> (y); })";
  propane_findings* findings = nullptr;
  ASSERT_TRUE(ok(propane_check(text, "m1", &findings)));
  const propane_finding* error = nullptr;
  for (size_t i = 0; i < propane_findings_count(findings); ++i) {
    if (propane_findings_at(findings, i)->is_error) error = propane_findings_at(findings, i);
  }
  ASSERT_NE(error, nullptr);
  EXPECT_EQ(error->line, 2);
  EXPECT_TRUE(test::mentions(error->message, "sin"));
  EXPECT_EQ(propane_findings_at(findings, propane_findings_count(findings)), nullptr);

  propane_findings* on_m4 = nullptr;
  EXPECT_TRUE(ok(propane_check(text, nullptr, &on_m4)));
  for (size_t i = 0; i < propane_findings_count(on_m4); ++i) {
    EXPECT_FALSE(propane_findings_at(on_m4, i)->is_error);
  }
  propane_findings_free(on_m4);

  propane_engine_free(engine_);
  ASSERT_TRUE(ok(propane_engine_open("emu", "m1", "wide", &engine_)));
  EXPECT_TRUE(fails(compile(text), error->rule, PROPANE_ERROR_DEVICE));
  propane_findings_free(findings);
  EXPECT_TRUE(fails(propane_check("nonsense", nullptr, &findings), "model.mil:1:1"));
}

}  // namespace
}  // namespace propane
