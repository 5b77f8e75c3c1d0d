// `propane mil run`, without NumPy. tests/peers/test_mil_run.py goes further with it.
#include <gtest/gtest.h>

#include <cmath>

#include "formats/npy.h"
#include "support/messages.h"
#include "support/program.h"

namespace propane::test {
namespace {

using namespace std::string_literals;

class MilRun : public testing::Test {
 protected:
  MilRun() {
    folder_.write("model.mil", R"(program(1.3) { func main<ios18>(tensor<fp16, [2, 3]> x) {
        tensor<fp16, [2, 3]> y = mul(x = x, y = x);
      } -> (y); })");
    // [[1, -2, 3], [4, 5, 300]], big-endian and column by column.
    const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
    array_ = "\x93NUMPY\x01\0"s + static_cast<char>(header.size()) + '\0' + header +
             "\0\x01\0\x04\xFF\xFE\0\x05\0\x03\x01\x2C"s;
  }

  Exit run(const std::string& array) {
    folder_.write("x.npy", array);
    return Process(folder_.path(), "mil run model.mil --input x=x.npy --out out --trace").wait();
  }

  Scratch folder_;
  std::string array_;
};

TEST_F(MilRun, WritesEachOutputAndNamesTheOverflow) {
  const Exit exit = run(array_);
  ASSERT_EQ(exit.status, 0) << exit.err;
  EXPECT_EQ(exit.out,
            "First overflow: `y` (mul, line 2), in 1 of 6 elements. In fp32 the first is 90000.\n"
            "out/y.npy: fp16 [2, 3]\n");
  const formats::NpyArray y = formats::read_npy(folder_ / "out/y.npy");
  EXPECT_EQ(y.shape, (Shape{2, 3}));
  EXPECT_EQ(y.values, (std::vector<double>{1, 4, 9, 16, 25, HUGE_VAL}));
}

TEST_F(MilRun, RefusesAnArrayThatIsCutShort) {
  const Exit exit = run(array_.substr(0, array_.size() - 1));
  EXPECT_EQ(exit.status, 2);
  EXPECT_TRUE(mentions(exit.err, "x.npy: it holds 5 of the elements of [2, 3]"));
  EXPECT_FALSE(exists(folder_ / "out"));
  for (size_t size = 0; size < array_.size(); ++size) {
    const auto path = folder_.write("cut.npy", array_.substr(0, size));
    EXPECT_TRUE(refuses([&] { formats::read_npy(path); }, "cut.npy: it "));
  }
}

}  // namespace
}  // namespace propane::test
