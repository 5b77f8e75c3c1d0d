// What holds without ggml. tests/gpu has the rest.
#include <gtest/gtest.h>

#include "support/messages.h"
#include "support/program.h"

namespace propane::cli {
namespace {

TEST(Gpu, OnlyItsFlagNeedsTheModule) {
  test::Scratch scratch;
  scratch.write("text.so", "no library");
  const auto generate = [&](const std::string& module, const std::string& device) {
    const std::string line = "PROPANE_GPU_MODULE=" + module + " " PROPANE_PROGRAM +
                             " generate --model tiny --max-tokens 1 --prefill-device " + device;
    return test::Process(scratch.path(), line, {.program = "env"}).wait();
  };
  EXPECT_EQ(generate("absent.so", "cpu").status, 0);
  const std::pair<const char*, const char*> cases[] = {
      {"absent.so", "--prefill-device gpu: this propane was built without ggml"},
      {"text.so", "--prefill-device gpu: ggml cannot be loaded"}};
  for (const auto& [module, words] : cases) {
    const test::Exit exit = generate(module, "gpu");
    EXPECT_EQ(exit.status, 2);
    EXPECT_TRUE(test::mentions(exit.err, words));
    EXPECT_TRUE(test::mentions(exit.err, "or use --prefill-device cpu"));
  }
}

}  // namespace
}  // namespace propane::cli
