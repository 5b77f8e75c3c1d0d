#include <gtest/gtest.h>

#include "base/json.h"
#include "base/json_writer.h"
#include "base/parallel.h"
#include "base/rng.h"
#include "data/token_cache.h"
#include "support/files.h"
#include "support/messages.h"
#include "text/bpe/byte_level.h"
#include "text/bpe/pattern.h"

namespace propane::text {
namespace {

using namespace std::string_literals;
using Ids = std::vector<int32_t>;
using Offsets = std::vector<size_t>;
using Strings = std::vector<std::string>;
using test::refuses;

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

// Ids below 256 are the bytes. `pieces` follow them.
std::string tokenizer_file(bool byte_level, const Strings& pieces, const std::string& model,
                           const std::string& stages) {
  JsonValue vocab;
  int id = 0;
  for (; id < 256; ++id) {
    vocab[byte_level ? byte_spellings()[id] : fmt::format("<0x{:02X}>", id)] = id;
  }
  for (const std::string& piece : pieces) vocab[piece] = id++;
  return fmt::format(R"({{"model": {{"type": "BPE", "vocab": {}, {}}}, {}}})", json_line(vocab),
                     model, stages);
}

enum ByteLevelId { kBc = 256, kAb, kAa, kAaaa, kSpaceA, kCab, kEnd };

std::string byte_level_file() {
  return tokenizer_file(true, {"bc", "ab", "aa", "aaaa", "Ġa", "cab"},
                        R"("merges": ["b c", "a b", ["a", "a"], "aa aa", "Ġ a"])", R"(
      "added_tokens": [{"id": 262, "content": "<end>", "special": true}],
      "normalizer": {"type": "NFC"},
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "decoder": {"type": "ByteLevel"})");
}

enum PieceId { kBos = 256, kSpace, kA, kB, kPieceAb, kSpaceAb };

std::string sentencepiece_file() {
  return tokenizer_file(false, {"<s>", "▁", "a", "b", "ab", "▁ab"},
                        R"("byte_fallback": true, "merges": ["▁ ab", "a b"])", R"(
      "added_tokens": [{"id": 256, "content": "<s>", "special": true}],
      "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
          {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
      "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [256]}},
          "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
      "decoder": {"type": "Sequence", "decoders": [
          {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
          {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]})");
}

std::string with_pattern(std::string_view pattern) {
  return replaced(byte_level_file(), R"({"type": "ByteLevel", "add_prefix_space": false})",
                  R"({"type": "Sequence", "pretokenizers": [
      {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": )" +
                      to_json(pattern) + R"(}},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]})");
}

std::unique_ptr<Tokenizer> load(const std::string& file) { return parse_tokenizer(file, "t.json"); }

std::string random_text(size_t size, uint64_t seed = 1) {
  const Strings bits = {"a", "ab", "bc", " ", " ", "\n", ",", "7", "e\u0301", "漢", "<end>", "<s>"};
  Rng rng(seed);
  std::string text;
  while (text.size() < size) text += bits[rng.below(bits.size())];
  return text;
}

TEST(Tokenizer, BytesReadBackFromTheirOwnFile) {
  const std::string own = byte_tokenizer_files().at("tokenizer.json");
  EXPECT_EQ(load(own)->encode("a é"), (Ids{97, 32, 0xC3, 0xA9}));
  EXPECT_EQ(load(own)->encode_with_offsets("éa").offsets, (Offsets{0, 0, 2}));
  EXPECT_EQ(load(own)->find("Ġ"), 32);
  const std::string swapped =
      replaced(replaced(own, R"("a": 97)", R"("a": 98)"), R"("b": 98)", R"("b": 97)");
  EXPECT_EQ(load(swapped)->encode("ab"), (Ids{98, 97}));
}

TEST(Tokenizer, MergesByRankThenFromTheLeftAndWithinWords) {
  const auto tokenizer = load(byte_level_file());
  EXPECT_EQ(tokenizer->encode("abc"), (Ids{'a', kBc}));
  EXPECT_EQ(tokenizer->encode("aaaaaaa"), (Ids{kAaaa, kAa, 'a'}));
  EXPECT_EQ(tokenizer->encode("a  a ab"), (Ids{'a', ' ', kSpaceA, ' ', kAb}));
  EXPECT_EQ(tokenizer->encode(""), Ids{});
}

TEST(Tokenizer, IgnoreMergesTakesAWholeWordOnly) {
  EXPECT_EQ(load(byte_level_file())->encode("cab"), (Ids{'c', kAb}));
  const auto whole =
      load(replaced(byte_level_file(), "\"merges", R"("ignore_merges":true,"merges)"));
  EXPECT_EQ(whole->encode("cab,cabx"), (Ids{kCab, ',', 'c', kAb, 'x'}));
}

TEST(Tokenizer, OffsetsPointIntoTheTextBeforeNormalizing) {
  const Encoding encoding = load(byte_level_file())->encode_with_offsets("e\u0301ab<end> a");
  EXPECT_EQ(encoding.ids, (Ids{0xC3, 0xA9, kAb, kEnd, kSpaceA}));
  EXPECT_EQ(encoding.offsets, (Offsets{0, 0, 3, 5, 10}));
}

TEST(Tokenizer, AddedTokensKeepToTheirFlags) {
  const auto with = [](const std::string& flag) {
    return load(replaced(byte_level_file(), "\"special\"", '"' + flag + R"(": true, "special")"));
  };
  EXPECT_EQ(with("lstrip")->encode("x \n<end> "), (Ids{'x', kEnd, ' '}));
  EXPECT_EQ(with("rstrip")->encode(" <end> \nx"), (Ids{' ', kEnd, 'x'}));
  EXPECT_EQ(with("single_word")->encode("<end>,<end>x"),
            (Ids{kEnd, ',', '<', 'e', 'n', 'd', '>', 'x'}));
}

TEST(Tokenizer, KnowsItsVocabulary) {
  const auto tokenizer = load(byte_level_file());
  EXPECT_EQ(tokenizer->size(), kEnd + 1);
  EXPECT_EQ(tokenizer->find("<end>"), kEnd);
  EXPECT_EQ(tokenizer->find("Ġa"), kSpaceA);
  EXPECT_EQ(tokenizer->find("<s>"), std::nullopt);
  EXPECT_EQ(tokenizer->decode_first(kSpaceA), " a");
  EXPECT_EQ(tokenizer->decode(0xC3), "\xC3");
  EXPECT_EQ(tokenizer->decode(kEnd + 1) + tokenizer->decode(-1), "\uFFFD\uFFFD");
}

TEST(Tokenizer, SentencePieceFallsBackOnBytesAndOwnsTheFirstSpace) {
  const auto tokenizer = load(sentencepiece_file());
  EXPECT_EQ(tokenizer->encode("ab  aéb<s>ab"),
            (Ids{kSpaceAb, kSpace, kSpace, kA, 0xC3, 0xA9, kB, kBos, kSpaceAb}));
  EXPECT_EQ(tokenizer->frame().before, Ids{kBos});
  EXPECT_EQ(tokenizer->frame().after, Ids{});
  EXPECT_EQ(tokenizer->decode_first(kSpaceAb), "ab");
  EXPECT_EQ(tokenizer->decode(kSpaceAb) + tokenizer->decode(0x0A), " ab\n");
}

// In quadratic time these would take hours.
TEST(Tokenizer, TakesHugeRuns) {
  constexpr size_t kSize = 1 << 20;
  const auto tokenizer = load(with_pattern(R"(\p{L}+|\s*[\r\n]+|\s+(?!\S)|\s+)"));
  EXPECT_TRUE(tokenizer->encode(std::string(kSize, 'a')) == Ids(kSize / 4, kAaaa));
  EXPECT_TRUE(tokenizer->encode(std::string(kSize, ' ')) == Ids(kSize, ' '));
  std::string marks = "q";
  std::string sorted = "q";
  for (size_t i = 0; i < kSize / 4; ++i) marks += i % 2 == 0 ? "\u0307" : "\u0323";
  for (size_t i = 0; i < kSize / 4; ++i) sorted += i < kSize / 8 ? "\u0323" : "\u0307";
  EXPECT_TRUE(tokenizer->encode(marks) == make_byte_tokenizer()->encode(sorted));
}

TEST(Tokenizer, ALongWordMergesAsItsPartsDo) {
  const auto tokenizer = load(byte_level_file());
  Rng rng(3);
  std::string word;
  Ids want;
  for (int parts = 0; parts < 300; ++parts) {
    std::string part = "x";  // It merges with nothing.
    for (uint64_t i = rng.below(30); i > 0; --i) part += "aaabc"[rng.below(5)];
    word += part;
    for (const int32_t id : tokenizer->encode(part)) want.push_back(id);
  }
  EXPECT_EQ(tokenizer->encode(word), want);
}

TEST(Tokenizer, ThreadsAndCutsChangeNoId) {
  const std::string text = random_text(300'000);
  // Added tokens that never occur, but rule out a cut after each letter.
  const std::string uncut = R"([{"content": "\u0001a"}, {"content": "\u0001b"},
      {"content": "\u0001c"}, {"content": "\u00017"}, {"content": "\u0001漢"}, {"id")";
  for (const std::string& file : {byte_level_file(), sentencepiece_file()}) {
    const auto whole = load(replaced(file, R"([{"id")", uncut));
    ASSERT_EQ(whole->next_cut(text, 0), std::string::npos);
    Encoding want = whole->encode_with_offsets(text);
    const auto tokenizer = load(file);
    for (int32_t& id : want.ids) id = std::min(id, tokenizer->size() - 1);  // <end> has moved up.
    ASSERT_LT(tokenizer->next_cut(text, 0), 1000);
    for (const int threads : {1, 3}) {
      set_thread_count(threads);
      const Encoding got = tokenizer->encode_with_offsets(text);
      EXPECT_TRUE(got.ids == want.ids && got.offsets == want.offsets) << threads;
    }
  }
  set_thread_count(0);
}

TEST(Tokenizer, RefusesByNameWhatItCannotDo) {
  const std::array<std::string, 3> cases[] = {
      {R"("BPE")", R"("Unigram")", R"(t.json: model.type is "Unigram")"},
      {R"("NFC")", R"("Lowercase")", R"(normalizer.type is "Lowercase")"},
      {R"("ByteLevel")", R"("Whitespace")", R"(pre_tokenizer.type is "Whitespace")"},
      {R"("ByteLevel"})", R"("CTC"})", R"(decoder.type is "CTC")"},
      {R"("decoder")", R"("post_processor": {"type": "Bert"}, "decoder")", "post_processor.type"},
      {R"("merges")", R"("dropout": 0.1, "merges")", "model.dropout is 0.1"},
      {R"("merges")", R"("end_of_word_suffix": "</w>", "merges")", "model.end_of_word_suffix"},
      {R"("b c")", R"("b c d")", "model.merges[0]"},
      {R"("b c")", R"("c b")", R"(model.vocab lacks "cb")"},
      {R"("bc": 256)", R"("bc": 2000000000)", "model.vocab.bc is 2000000000"},
      {R"("bc": 256)", R"("bc": 257)", "another token's id"},
      {R"("<end>")", to_json(std::string(5000, 'x')), "over 1024 bytes"},
      {R"("NFC")", std::string(100'000, '[') + std::string(100'000, ']'), "nested more than"},
  };
  for (const auto& change : cases) {
    EXPECT_TRUE(
        refuses([&] { load(replaced(byte_level_file(), change[0], change[1])); }, change[2]));
  }
  EXPECT_TRUE(refuses([] { load("{}"); }, "not a tokenizer"));
  EXPECT_TRUE(refuses([] { load(with_pattern("(a")); }, "cannot be read"));
  EXPECT_TRUE(refuses([] { (void)load(byte_level_file())->encode("a\xFF"); }, "not UTF-8"));
  EXPECT_TRUE(
      refuses([] { (void)load(with_pattern("(a|aa)+$"))->encode(std::string(99, 'a') + "!"); },
              "fails on this text"));
}

TEST(Pattern, MatchesAsOnigurumaDoes) {
  const std::array<const char*, 3> cases[] = {
      {R"(\p{Han}+)", "山川。海", "山川"}, {R"(\p{^Han}+)", "山。a海", "。a"},
      {"[0-9]{,3}x", "12345x", "345x"},    {"a{ 2}", "aa a{ 2}", "a{ 2}"},
      {"(?m:a.b)", "a\nb", "a\nb"},        {"a.b", "a\nb a-b", "a-b"},
      {"(?i:'[sdmt]|'ll)", "I'LL", "'LL"},
  };
  for (const auto& [pattern, text, want] : cases) {
    const auto match = Pattern(pattern, "t.json").find(text, 0);
    ASSERT_TRUE(match) << pattern;
    EXPECT_EQ(std::string(text + match->begin, text + match->end), want) << pattern;
  }
}

TEST(Pattern, RefusesWhatPcre2WouldReadOtherwise) {
  const std::array<const char*, 2> cases[] = {
      {R"(\h+)", R"(uses \h)"},
      {R"(\pL)", R"(uses \p)"},
      {R"(\xE9)", R"(uses \x)"},
      {"a{1,3}+", "uses }+"},
      {"a{2}?", "uses }?"},
      {"a(?i)b|c", "uses (?i)"},
      {"(?x:a b)", "uses (?x:"},
      {"(?i:Ss)", "uses (?i:Ss)"},
      {"[]a]", "first in a class"},
      {"[a[b]]", "within a class"},
      {R"(\p{Alpha})", "cannot be read"},
  };
  for (const auto& refused : cases) {
    EXPECT_TRUE(refuses([&] { load(with_pattern(refused[0])); }, refused[1]));
  }
}

class Cache : public testing::Test {
 protected:
  // Gives the text a few characters at a time.
  Ids encode(const std::string& text, const Tokenizer& tokenizer) {
    const auto source = [&](const TextSink& sink) {
      ++passes_;
      for (size_t done = 0, end = 0; done < text.size(); done = end) {
        end = std::min(text.find_first_of(" ,<", done + 20), text.size());
        sink(std::string_view(text).substr(done, end - done));
      }
    };
    passes_ = 0;
    const data::Tokens tokens = cache_.encode("book", source, tokenizer);
    Ids ids(tokens.size());
    tokens.copy(0, ids);
    return ids;
  }

  test::Scratch scratch_;
  data::TokenCache cache_{scratch_.path(), 100};
  std::string text_ = random_text(20'000) + std::string(1000, 'a') + random_text(500);
  int passes_ = 0;
};

TEST_F(Cache, EncodesEachTextAndTokenizerOnce) {
  size_t files = 0;
  for (const std::string& file : {byte_level_file(), sentencepiece_file(), with_pattern("a.")}) {
    const auto tokenizer = load(file);
    for (const std::string& text : {text_, replaced(text_, "7", "8")}) {
      for (const int passes : {2, 1}) {
        EXPECT_TRUE(encode(text, *tokenizer) == tokenizer->encode(text));
        EXPECT_EQ(passes_, passes);
      }
      EXPECT_EQ(test::snapshot(scratch_.path()).size(), ++files);
    }
  }
  EXPECT_EQ(encode("short", *make_byte_tokenizer()).size(), 5);
  EXPECT_EQ(test::snapshot(scratch_.path()).size(), files);
}

TEST_F(Cache, HoldsIdsAboveSixteenBits) {
  std::string filler;
  for (int id = kEnd; id < 70'000; ++id) filler += fmt::format(R"("#{0}": {0}, )", id);
  const auto tokenizer = load(replaced(byte_level_file(), R"("bc")", filler + R"("bc")"));
  const Ids ids = encode(text_ + "<end>", *tokenizer);
  EXPECT_EQ(ids.back(), 70'000);
  EXPECT_TRUE(ids == tokenizer->encode(text_ + "<end>"));
}

TEST_F(Cache, RebuildsADamagedFile) {
  const auto tokenizer = load(byte_level_file());
  const Ids want = encode(text_, *tokenizer);
  const auto sound = test::snapshot(scratch_.path());
  const auto& [name, bytes] = *sound.begin();
  for (const std::string& damaged : {""s, bytes.substr(0, 101), bytes.substr(2), bytes + "ab",
                                     replaced(bytes, "7\0"s, "8\0"s)}) {
    scratch_.write(name, damaged);
    EXPECT_TRUE(encode(text_, *tokenizer) == want);
    EXPECT_TRUE(test::snapshot(scratch_.path()) == sound);
  }
}

TEST_F(Cache, DoesWithoutAFolder) {
  const auto tokenizer = load(byte_level_file());
  for (const auto& folder : {scratch_.write("file", "") / "tokens", std::filesystem::path()}) {
    cache_.folder = folder;
    EXPECT_TRUE(encode(text_, *tokenizer) == tokenizer->encode(text_));
  }
}

TEST_F(Cache, KeepsNothingOfATextThatChanges) {
  const auto growing = [&](const TextSink& sink) { sink(text_ += "more"); };
  EXPECT_TRUE(refuses([&] { (void)cache_.encode("book", growing, *make_byte_tokenizer()); },
                      "book: changed while"));
  EXPECT_TRUE(std::filesystem::is_empty(scratch_.path()));
}

TEST(StreamText, KeepsCharactersAndLineEndsWholeAndCountsLines) {
  test::Scratch scratch;
  for (size_t shift = 1; shift < 7; ++shift) {
    const std::string text = std::string((1 << 20) - shift, '\n') + "🙂\r\nend";
    Strings pieces;
    stream_text(scratch.write("a", text), [&](std::string_view p) { pieces.emplace_back(p); });
    ASSERT_EQ(pieces.size(), 2);
    EXPECT_TRUE(pieces[0] + pieces[1] == text);
    EXPECT_TRUE(pieces[1] == "🙂\r\nend" || pieces[1] == "\r\nend" || pieces[1] == "end") << shift;
    EXPECT_TRUE(refuses([&] { read_text(scratch.write("a", text + "\xFF")); },
                        fmt::format("a:{}:", (1 << 20) - shift + 2)));
  }
}

}  // namespace
}  // namespace propane::text
