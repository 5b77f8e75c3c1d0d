#include "text/private_paths.h"

#include <gtest/gtest.h>

#include <cstdlib>

namespace propane::text {
namespace {

TEST(PrivatePaths, OnlyTheLastPartOfAnAbsolutePathStays) {
  setenv("HOME", "/Users/First Middle Last/", 1);
  const std::pair<const char*, const char*> cases[] = {
      {R"(url=file:///var/folders/ab/T/9F, at "/Users/First Middle Last/x")",
       R"(url=file:.../9F, at ".../x")"},
      {"/Users/First Middle Last: gone", "~: gone"},
      {"/Volumes/Ada Lovelace/run/: is full; use /tmp/a /tmp/b or c/d",
       ".../run: is full; use .../a .../b or c/d"}};
  for (const auto& [message, safe] : cases) EXPECT_EQ(without_private_paths(message), safe);
  for (const char* harmless : {"/usr/lib/libobjc.A.dylib and weights/weight.bin, 1 / 2", "/",
                               "../runs_/a", ".../x", "本/x", "https://example.org:443/a"}) {
    EXPECT_EQ(without_private_paths(harmless), harmless);
    EXPECT_EQ(without_private_path(harmless), harmless);
  }
  EXPECT_EQ(without_private_path("/mnt/Ada (old), 2/my book.txt"), ".../my book.txt");
}

}  // namespace
}  // namespace propane::text
