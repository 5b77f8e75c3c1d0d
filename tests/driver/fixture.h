// What the tests of the stand-in and of the driver share.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "mil/weight_file.h"
#include "standin/counts.h"

namespace propane::test {

// Three channels of five: rows that need padding.
inline constexpr int kChannels = 3, kWidth = 5;

// z = b - a and y = a * factor, declared out of order.
inline std::string two_by_two(int factor = 2) {
  return R"mil(program(1.3)
{
  func main<ios18>(tensor<fp16, [1, 3, 1, 5]> b, tensor<fp16, [1, 3, 1, 5]> a) {
    fp16 k = const()[name = string("k"), val = fp16()mil" +
         std::to_string(factor) + R"mil()];
    tensor<fp16, [1, 3, 1, 5]> z = sub(x = b, y = a)[name = string("z")];
    tensor<fp16, [1, 3, 1, 5]> y = mul(x = a, y = k)[name = string("y")];
  } -> (z, y);
})mil";
}

// y = a + the constant in the weight file.
inline std::string with_weights() {
  return R"mil(program(1.3)
{
  func main<ios18>(tensor<fp16, [1, 3, 1, 5]> a) {
    tensor<fp16, [1, 3, 1, 5]> w = const()[name = string("w"), val = tensor<fp16, [1, 3, 1, 5]>(
      BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64(64)))];
    tensor<fp16, [1, 3, 1, 5]> y = add(x = a, y = w)[name = string("y")];
  } -> (y);
})mil";
}

inline std::vector<std::byte> weights_of(float value) {
  const std::vector<uint16_t> halves(size_t{kChannels} * kWidth, to_f16(value));
  mil::WeightWriter writer;
  writer.add("fp16", std::as_bytes(std::span(halves)));
  return writer.bytes();
}

// Each test starts with a fresh stand-in, and must leave nothing alive in it.
class WithStandIn : public ::testing::Test {
 protected:
  void SetUp() override {
    set("PROPANE_ANE_STANDIN", STANDIN_PATH);
    set("PROPANE_ANE_BACK_OFF", "0");
    ane_standin_reset();
  }

  void TearDown() override {
    for (const std::string& name : names_) unsetenv(name.c_str());
    const standin::Counts counts = ane_standin_counts();
    EXPECT_EQ(counts.objects, 0);
    EXPECT_EQ(counts.surfaces, 0);
    EXPECT_EQ(counts.loaded, 0);
  }

  void set(const std::string& name, const std::string& value) {
    names_.push_back(name);
    setenv(name.c_str(), value.c_str(), 1);
  }
  void inject(const std::string& fault, const std::string& value = "1") {
    set("ANE_STANDIN_" + fault, value);
  }

 private:
  std::vector<std::string> names_;
};

}  // namespace propane::test
