#include <gtest/gtest.h>

#include <numeric>
#include <set>

#include "data/corpus.h"
#include "data/token_file.h"
#include "data/windows.h"
#include "support/files.h"
#include "support/messages.h"

namespace propane::data {
namespace {

using namespace std::string_literals;
using Ids = std::vector<int32_t>;
using test::raw;
using test::refuses;

Ids ids_of(const Tokens& tokens) {
  Ids ids(tokens.size());
  tokens.copy(0, ids);
  return ids;
}

Ids bytes_of(std::string_view text) { return text::make_byte_tokenizer()->encode(text); }

Tokens counting(int count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return Tokens(ids);
}

class Data : public testing::Test {
 protected:
  Ids read(const std::filesystem::path& path) {
    const DataFiles files = find_data_files(path);
    const Part part = files.format == DataFormat::kTokens
                          ? Part{path, read_token_file(files.train.at(0), vocab_size_)}
                          : read_texts(path, files.train, *tokenizer_);
    check_vocabulary(part, vocab_size_);
    return ids_of(part.tokens);
  }
  Ids read(const char* name, std::string_view contents) {
    return read(scratch_.write(name, contents));
  }
  // The files of a new folder, as "train | validation | test".
  std::string splits(const std::vector<std::string>& names) {
    const std::filesystem::path folder = scratch_ / "splits";
    remove_all(folder);
    for (const std::string& name : names) scratch_.write(folder / name, "ab");
    const DataFiles files = find_data_files(folder);
    std::string shown;
    for (const Paths& part : {files.train, files.validation, files.test}) {
      for (const auto& file : part) shown += file.lexically_relative(folder).string() + " ";
      shown += "|";
    }
    return shown;
  }
  static std::string llm_c_header(int32_t magic, int32_t version, int32_t count) {
    Ids header = {magic, version, count};
    header.resize(256);
    return raw(header);
  }

  test::Scratch scratch_;
  std::unique_ptr<text::Tokenizer> tokenizer_ = text::make_byte_tokenizer();
  int64_t vocab_size_ = 50'000;
};

TEST_F(Data, TextIsTheSameHoweverItWasSaved) {
  const std::string forms[] = {
      "é\n漢🙂\n",
      "\xEF\xBB\xBFé\r\n漢🙂\r\n",
      "é\r漢🙂\r",
      raw(std::u16string(u"\uFEFFé\r\n漢🙂\r\n")),
      raw(std::u32string(U"\uFEFFé\n漢🙂\n")),
      "\xFE\xFF\x00\xE9\x00\x0A\x6F\x22\xD8\x3D\xDE\x42\x00\x0A"s,
  };
  for (const std::string& form : forms) EXPECT_EQ(read("a.txt", form), bytes_of(forms[0]));
}

TEST_F(Data, TokenFilesMayHaveAHeader) {
  const Ids want = {7, 40'000, 0};
  const std::string narrow = raw(std::vector<uint16_t>(want.begin(), want.end()));
  EXPECT_EQ(read("a.bin", narrow), want);
  EXPECT_EQ(read("A.BIN", llm_c_header(20240520, 1, 3) + narrow), want);
  EXPECT_EQ(read("a.bin", llm_c_header(20240801, 7, 3) + raw(want)), want);
}

TEST_F(Data, WhatCouldBeMisreadIsRefused) {
  const struct {
    const char* name;
    std::string contents;
    const char* words;
  } cases[] = {
      {"a.txt", "", "is empty"},
      {"a.txt", "\xEF\xBB\xBF", "is empty"},
      {"a.txt", "one\ncaf\xE9\n", "a.txt:2: is not UTF-8 text (byte 0xe9)"},
      {"a.txt", "\xED\xA0\x80", "not UTF-8"},
      {"a.txt", "\xC0\x80", "not UTF-8"},
      {"a.txt", raw(std::u16string(u"no mark")), "zero bytes"},
      {"a.txt", "\xFF\xFE\x3D\xD8", "not UTF-16LE text"},
      {"a.txt", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"a.parquet", "PAR1", "does not read .parquet"},
      {"a.txt.gz", "\x1F\x8B", "unpack"},
      {"a.bin", "", "is empty"},
      {"a.bin", "abc", "odd byte count"},
      {"a.bin", "\x01\x01\xFF\xFF", "token 65535 at index 1"},
      {"a.bin", raw(ids_of(counting(100))), "32 or 64 bits"},
      {"a.bin", "\x93NUMPY..", "NumPy"},
      {"a.bin", llm_c_header(20240520, 1, 3) + "abcd", "promises 3 tokens"},
      {"a.bin", llm_c_header(20240520, 1, 0).substr(0, 6), "promises"},
      {"a.bin", llm_c_header(20240520, 2, 1) + "ab", "version 2"},
      {"a.bin", llm_c_header(20240801, 7, 1) + raw(Ids{-1}), "token 4294967295"},
  };
  for (const auto& bad : cases) {
    EXPECT_TRUE(refuses([&] { read(bad.name, bad.contents); }, bad.words));
  }
}

TEST_F(Data, AFolderIsItsFilesInOrderOfName) {
  scratch_.write("b/deep.md", "two");
  scratch_.write("c.txt", "three");
  scratch_.write("a.txt", "one\n");
  scratch_.write(".DS_Store", "\xFF");
  scratch_.write(".git/HEAD", "main");
  EXPECT_EQ(read(scratch_.path()), bytes_of("one\ntwo\nthree"));
  scratch_.write("d.bin", "ab");
  EXPECT_TRUE(refuses([&] { read(scratch_.path()); }, "d.bin: cannot be read together with"));
}

TEST_F(Data, BareIdsAreWideOnlyWhereTheVocabularyNeedsIt) {
  vocab_size_ = 150'000;
  Ids ids = ids_of(counting(100));
  EXPECT_EQ(read("a.bin", raw(std::vector<uint16_t>(ids.begin(), ids.end()))), ids);
  ids[50] = 149'999;
  EXPECT_EQ(read("a.bin", raw(ids)), ids);
}

TEST_F(Data, RowsAreKnownByTheirContentsUnderAnyName) {
  const auto format = [&](const char* name, const char* contents) {
    return find_data_files(scratch_.write(name, contents)).format;
  };
  EXPECT_EQ(format("a.jsonl.txt", "\n{\"text\": \"a\"}"), DataFormat::kRows);
  EXPECT_EQ(format("a", "[ {\"text\": \"a\"}]"), DataFormat::kRows);
  EXPECT_EQ(format("a.txt", "prompt\tcompletion\na\tb"), DataFormat::kRows);
  EXPECT_EQ(format("a.txt", "{ a brace }"), DataFormat::kText);
  EXPECT_EQ(format("a.txt", "text, of course"), DataFormat::kText);
}

TEST_F(Data, HeldOutFilesStayHeldOut) {
  EXPECT_EQ(splits({"train-00000-of-00002.jsonl", "train-00001-of-00002.jsonl",
                    "test-00000-of-00001.jsonl", "README.md"}),
            "train-00000-of-00002.jsonl train-00001-of-00002.jsonl ||test-00000-of-00001.jsonl |");
  EXPECT_EQ(splits({"my_Training.csv", "my_validation.csv"}),
            "my_Training.csv |my_validation.csv ||");
  EXPECT_EQ(splits({"train/a.txt", "dev/a.txt", "test/a.txt"}),
            "train/a.txt |dev/a.txt |test/a.txt |");
  EXPECT_EQ(splits({"data.jsonl", "eval.jsonl"}), "data.jsonl ||eval.jsonl |");
  EXPECT_EQ(splits({"input.txt", "train.bin", "train.txt", "val.bin", "meta.pkl"}),
            "train.bin |val.bin ||");
  EXPECT_EQ(splits({"The Acid Test.txt", "contest.txt"}), "The Acid Test.txt contest.txt |||");
  EXPECT_TRUE(
      refuses([&] { splits({"train.jsonl", "more.jsonl"}); }, "more.jsonl: its name does not say"));
}

TEST(Windows, ShareTheirEndsAndStayInsideTheData) {
  using Row = std::pair<Ids, Ids>;
  const auto row = [](int count, int64_t index, int64_t shift) {
    Row result{Ids(3), Ids(3)};
    Windows(counting(count), 3).read(index, shift, result.first, result.second);
    return result;
  };
  EXPECT_EQ(Windows(counting(9), 3).size(), 2);
  EXPECT_EQ(Windows(counting(10), 3).size(), 3);
  EXPECT_EQ(row(8, 1, 0), (Row{{3, 4, 5}, {4, 5, 6}}));
  EXPECT_EQ(row(8, 0, 2), (Row{{2, 3, 4}, {3, 4, 5}}));
  EXPECT_EQ(row(8, 1, 2), (Row{{4, 5, 6}, {5, 6, 7}}));
  EXPECT_EQ(row(3, 0, 0), (Row{{0, 1, 0}, {1, 2, kNoTarget}}));
}

Ids order_of(int count, std::optional<uint64_t> seed, int64_t epoch) {
  const Windows windows(counting(4 * count + 1), 4);
  Ids order;
  for (int64_t row = epoch * count; row < (epoch + 1) * count; ++row) {
    order.push_back(static_cast<int32_t>(draw(windows, seed, row).index));
  }
  return order;
}

TEST(Draw, TakesEachWindowOnceAnEpoch) {
  for (const int count : {1, 2, 3, 16, 17, 1000}) {
    EXPECT_EQ(order_of(count, {}, 3), ids_of(counting(count)));
    Ids shuffled = order_of(count, 5, 3);
    std::sort(shuffled.begin(), shuffled.end());
    EXPECT_EQ(shuffled, ids_of(counting(count)));
  }
  const std::set<Ids> orders = {order_of(50, {}, 0), order_of(50, 0, 0), order_of(50, 0, 1),
                                order_of(50, 1, 0)};
  EXPECT_EQ(orders.size(), 4);
}

// A checkpoint holds only the seed and the step, so these values are part of its format.
TEST(Draw, NeverChanges) {
  EXPECT_EQ(order_of(10, 7, 0), (Ids{0, 5, 6, 3, 8, 9, 4, 2, 1, 7}));
  const Windows windows(counting(64'001), 64);
  EXPECT_EQ(draw(windows, 7, 999).shift, 0);
  EXPECT_EQ(draw(windows, 7, 123'456).index, 612);
  EXPECT_EQ(draw(windows, 7, 123'456).shift, 16);
}

}  // namespace
}  // namespace propane::data
