#include <gtest/gtest.h>

#include "base/mapped_file.h"
#include "mil/parser.h"
#include "mil/printer.h"
#include "mil/shared_files.h"

namespace propane::mil {
namespace {

TEST(Corpus, PrintsAsApplesCompilerWroteIt) {
  const auto corpus = shared_folder() / "mil-corpus";
  if (!exists(corpus)) GTEST_SKIP() << corpus << " is absent";
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(corpus)) {
    if (!entry.is_directory()) continue;
    std::string text(MappedFile(program_path(entry)).text());
    if (!text.ends_with('\n')) text += '\n';
    EXPECT_TRUE(print(parse_file(entry)) == text) << entry;
    ++files;
  }
  EXPECT_GT(files, 0);
}

}  // namespace
}  // namespace propane::mil
