#include <gtest/gtest.h>

#include "base/json.h"
#include "text/printable.h"
#include "text/stop_texts.h"
#include "text/utf8.h"

namespace propane::text {
namespace {

using namespace std::string_literals;

// The example of the Unicode Standard's table 3-8, then a whole character and a cut one.
TEST(Utf8Stream, RepairsAsTheStandardAdvisesWhereverTheBytesAreCut) {
  const std::string bytes =
      "a\xF1\x80\x80\xE1\x80\xC2"
      "b\x80"
      "c\x80\xBF"
      "d🙂\xE6\xBC";
  for (size_t cut = 0; cut <= bytes.size(); ++cut) {
    Utf8Stream stream;
    std::string text = stream.push(bytes.substr(0, cut));
    text += stream.push(bytes.substr(cut));
    EXPECT_EQ(text + stream.finish(), "a���b�c��d🙂�") << cut;
  }
}

TEST(StopTexts, FindsAStopHoweverTheTextIsCut) {
  const std::string whole = "a aab aaé aaéb, end";
  for (size_t size = 1; size <= whole.size(); ++size) {
    StopTexts stops({"end", "aaéb"});
    std::string given;
    for (size_t at = 0; at < whole.size(); at += size) given += stops.push(whole.substr(at, size));
    EXPECT_EQ(given + stops.finish(), "a aab aaé ") << size;
    EXPECT_TRUE(stops.stopped());
  }
}

TEST(StopTexts, HoldsBackOnlyWhatMayBecomeAStop) {
  StopTexts stops({"aab"});
  EXPECT_EQ(stops.push("xaaa"), "xa");
  EXPECT_EQ(stops.push("ca"), "aac");
  EXPECT_EQ(stops.finish(), "a");
  EXPECT_FALSE(stops.stopped());
}

TEST(Printable, JsonHoldsNoControlEither) {
  EXPECT_EQ(to_json("\x1b\x7f\xc2\x9b\xc2\xa3"), "\"\\u001b\\u007f\\u009b\xc2\xa3\"");
}

TEST(Printable, SpellsOutWhatATerminalWouldObey) {
  EXPECT_EQ(printable("a\x1b[2Jb\x1b]0;title\x07"), R"(a\x1b[2Jb\x1b]0;title\x07)");
  EXPECT_EQ(printable("\0\b\x7f"s), R"(\x00\x08\x7f)");
  EXPECT_EQ(printable("\xc2\x9bm"), R"(\x9bm)");  // C1's CSI.
  EXPECT_EQ(printable("\x9bm \xe2\x82"), "\uFFFDm \uFFFD");
  std::string reordering;
  for (const char32_t code : {0x202E, 0x2066, 0x2028}) append_utf8(reordering, code);
  EXPECT_EQ(printable(reordering), "\\u202e\\u2066\\u2028");
}

TEST(Printable, KeepsTextAndItsLayout) {
  EXPECT_EQ(printable("né\t日本語 שלום 🙂\r\n\\x"), "né\t日本語 שלום 🙂\n\\x");
  EXPECT_EQ(printable_line("é\ta\r\n"), R"(é\ta\r\n)");
}

}  // namespace
}  // namespace propane::text
