#include <gtest/gtest.h>

#include <chrono>

#include "data/token_cache.h"
#include "support/files.h"

namespace propane::data {
namespace {

namespace fs = std::filesystem;
using std::chrono::days;

class Eviction : public testing::Test {
 protected:
  // The cache's file for it has 408 bytes.
  Tokens encode() {
    const auto text = [](const TextSink& sink) { sink(std::string(200, 'a')); };
    return cache_.encode("book", text, *text::make_byte_tokenizer());
  }
  static fs::path last_used(days ago, const fs::path& path) {
    last_write_time(path, fs::file_time_type::clock::now() - ago);
    return path;
  }
  fs::path file(const char* name, int days_ago) {
    return last_used(days(days_ago), scratch_.write(name, std::string(100, 'x')));
  }

  test::Scratch scratch_;
  TokenCache cache_{scratch_.path(), 100};
};

TEST_F(Eviction, RemovesItsOwnFilesAMonthAfterTheirLastUse) {
  encode();
  const fs::path used = last_used(days(99), *fs::directory_iterator(scratch_.path()));
  const fs::path old = file("00000000000000aa", 31), torn = file("00000000000000bb.tmp", 31);
  const fs::path recent = file("00000000000000cc", 29), foreign = file("notes.txt", 99);
  EXPECT_EQ(encode().size(), 200);
  EXPECT_FALSE(exists(old) || exists(torn));
  EXPECT_TRUE(exists(recent) && exists(foreign));
  EXPECT_GT(last_write_time(used), last_write_time(recent));
}

TEST_F(Eviction, KeepsTheNewestThatFitAndAllThatWereJustUsed) {
  const fs::path oldest = file("00000000000000aa", 3), older = file("00000000000000bb", 2);
  const fs::path fresh = file("00000000000000cc", 0);
  cache_.max_bytes = 650;
  encode();
  EXPECT_FALSE(exists(oldest));
  EXPECT_TRUE(exists(older));
  cache_.max_bytes = 1;
  encode();
  EXPECT_TRUE(exists(fresh));
  EXPECT_EQ(test::snapshot(scratch_.path()).size(), 2);
}

}  // namespace
}  // namespace propane::data
