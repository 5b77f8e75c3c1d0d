// The dashboard's frames and the report's page.
#include <gtest/gtest.h>

#include <algorithm>
#include <clocale>
#include <cwchar>

#include "base/json_writer.h"
#include "monitor/dashboard/frame.h"
#include "monitor/figures.h"
#include "monitor/report/report.h"
#include "support/files.h"
#include "support/messages.h"
#include "text/utf8.h"

namespace propane::monitor {
namespace {

using test::mentions;
using train::RunState;

const std::string kNasty = "</title><i x=\"'>&\x1b[2J\x07\xc2\x9b\xff\t日本語🙂e\u0301\r\n";

RunView make_run(const std::string& text, int steps, double spike = 9) {
  RunView run{.name = text,
              .info = {.model = text,
                       .device = "emu",
                       .description = text,
                       .parameters = 890'000,
                       .steps = 2 * int64_t{steps},
                       .settings = {{text, text}}}};
  for (int step = 1; step <= steps; ++step) {
    run.history.loss.add(step, step == steps / 2 ? spike : 2 + 1.0 / step);
    if (step % 50 == 0) run.history.val_loss.add(step, 2.5);
  }
  std::string sample;
  for (int i = 0; i < 30; ++i) sample += text + " ";
  run.history.add_line(json_line({{"step", steps},
                                  {"step_ms", 20},
                                  {"tokens_per_s", 38400},
                                  {"engine_ms", 12},
                                  {"host_ms", 6},
                                  {"optimizer_ms", 2},
                                  {"loss_scale", 32768},
                                  {"peak_memory_bytes", 2.34e9},
                                  {"engine_watts", 2.5},
                                  {"prompt", text},
                                  {"sample", sample}}));
  return run;
}

std::vector<RunView> awkward_runs() {
  std::vector<RunView> runs = {make_run(kNasty, 300), make_run("one", 1), {.name = kNasty}};
  runs[0].info.state = RunState::kFailed;
  runs[0].info.error = kNasty;
  runs[0].problems = {kNasty};
  for (const char* lines :
       {R"({"step": 1e15, "loss": 0} {"step": 1e15, "val_loss": 0})",
        R"({"step": 0, "loss": -1e308} {"step": 9, "loss": 1e308, "lr": -1})",
        R"({"step": 1, "loss": 1e-320} {"step": 2, "loss": null, "step_ms": 0})",
        R"({"step": 1, "val_loss": 1e-20} {"step": 2, "val_loss": 1e20})"}) {
    const std::string_view both = lines;
    History& history = runs.emplace_back().history;
    history.add_line(both.substr(0, both.find('}') + 1));
    history.add_line(both.substr(both.find('}') + 1));
  }
  return runs;
}

std::string picture(const RunView& run, int width, int height, Look look = {.colour = false}) {
  std::string text;
  for (const Line& line : draw_frame(run, {}, width, height)) text += line.str(look) + '\n';
  return text;
}

// By the C library's table, and -1 with a control character other than a change of colour.
int columns_of(std::string_view line) {
  int columns = 0;
  while (!line.empty()) {
    if (line.starts_with("\x1b[0")) {
      const size_t end = line.find_first_not_of("0123456789;", 2);
      if (line.at(end) != 'm') return -1;
      line.remove_prefix(end + 1);
      continue;
    }
    const auto [code, size] = text::first_character(line);
    const int width = wcwidth(static_cast<wchar_t>(code));
    if (width < 0) return -1;
    columns += width;
    line.remove_prefix(size);
  }
  return columns;
}

TEST(Frame, FitsEveryWindowAndHoldsNoControlCharacter) {
  ASSERT_TRUE(std::setlocale(LC_CTYPE, "C.UTF-8") || std::setlocale(LC_CTYPE, "en_US.UTF-8"));
  const std::vector<std::string> notes = {kNasty, kNasty + kNasty};
  for (const RunView& run : awkward_runs()) {
    for (const int width : {0, 1, 2, 3, 9, 23, 24, 25, 39, 51, 52, 68, 69, 70, 79, 200}) {
      for (const int height : {0, 1, 2, 3, 4, 7, 10, 13, 14, 15, 17, 20, 24, 70}) {
        const std::vector<Line> frame = draw_frame(run, notes, width, height);
        ASSERT_LE(std::ssize(frame), height);
        for (const Line& line : frame) {
          const std::string rich = line.str({}), ascii = line.str({false, false});
          ASSERT_EQ(text::valid_utf8_prefix(rich), rich.size());
          ASSERT_GE(columns_of(rich), 0) << rich;
          ASSERT_LE(columns_of(rich), width) << rich;
          ASSERT_EQ(std::ssize(ascii), columns_of(rich)) << rich;
          ASSERT_TRUE(std::ranges::all_of(ascii, [](char c) { return c >= ' ' && c <= '~'; }));
        }
      }
    }
  }
  std::setlocale(LC_CTYPE, "C");
}

TEST(Frame, ShowsEveryFigureAndNeverCallsTheEmulatorTheEngine) {
  RunView run = make_run("word", 300);
  for (const int width : {44, 79, 140}) {
    const std::string text = picture(run, width, 24);
    for (const char* words :
         {"300/600", "6s left", "2.003", "2.500", "38,400", "emulated", "12.0 ms", "emulator",
          "32,768", "2.34 GB", "2.5 W", "word word", "●"}) {
      EXPECT_TRUE(mentions(text, words)) << width;
    }
    EXPECT_FALSE(mentions(text, "█ engine"));
  }
  EXPECT_TRUE(mentions(picture(run, 30, 2), "loss 2.003"));
  run.info.device = "stand-in";
  EXPECT_TRUE(mentions(picture(run, 79, 24), "█ stand-in"));
  EXPECT_TRUE(mentions(picture(run, 79, 24), "emulated"));
  run.info.device = "ane";
  EXPECT_TRUE(mentions(picture(run, 79, 24), "█ engine"));
}

TEST(Figures, ReadWell) {
  EXPECT_EQ(count_text(1234567.4), "1,234,567");
  EXPECT_EQ(short_text(890'112), "890.1k");
  EXPECT_EQ(duration_text(59.6), "1m00s");
  EXPECT_EQ(duration_text(90'000), "1d01h");
  EXPECT_EQ(Scale(0, 600).ticks(3), (std::vector<double>{0, 200, 400, 600}));
  EXPECT_EQ(Scale(1.9, 5.6, true).ticks(5), (std::vector<double>{2, 2.5, 3, 4, 5}));
  EXPECT_EQ(Scale(1, 2e6, true).ticks(3), (std::vector<double>{1, 100, 1e4, 1e6}));
  EXPECT_DOUBLE_EQ(Scale(1, 100, true).position(10), 0.5);
}

TEST(Report, WhateverARunSaysStaysText) {
  std::vector<RunView> runs = awkward_runs();
  const std::string page = make_report(runs);
  EXPECT_TRUE(mentions(page, "&lt;/title&gt;&lt;i x=&quot;&#39;&gt;&amp;\\x1b[2J\\x07\\x9b\uFFFD"));
  EXPECT_EQ(text::valid_utf8_prefix(page), page.size());
  for (const std::string& text : {page, make_report({runs.data(), 1})}) {
    for (const char* bad : {"<i x", "\x1b", "\x07", "nan,", "nan ", "nan<", "inf", "<script",
                            "http:", "https:", "url(", "src=", "href"}) {
      EXPECT_EQ(text.find(bad), std::string::npos) << bad;
    }
  }
}

TEST(Report, ALongRunIsThinnedAndItsSpikeStillReachesTheTop) {
  const RunView run = make_run("long", 1'000'000, /*spike=*/3.75);
  const std::string page = make_report({&run, 1});
  EXPECT_LT(page.size(), 150'000);
  EXPECT_NE(page.find("288.1,8.0 "), std::string::npos);  // Half way along, at the top.
}

RunView validated(const std::string& tokenizer, double loss, std::optional<double> bytes) {
  RunView run{.name = "run", .info = {.tokenizer = tokenizer, .val_bytes_per_token = bytes}};
  run.history.add_line(json_line({{"step", 1}, {"loss", 9}, {"val_loss", loss}}));
  return run;
}

TEST(Report, RanksUnlikeTokenizersByBitsPerByte) {
  // The second has the higher loss, and four times the text in each token.
  std::vector<RunView> runs = {validated("bytes", 2, 1), validated("bpe", 4, 4), RunView()};
  std::string page = make_report(runs);
  for (const char* words : {R"("">2.885<)", R"("best">1.443<)", "Best, bits per byte",
                            "Validation, bits per byte", "run: 1.443 at step 1"}) {
    EXPECT_TRUE(mentions(page, words));
  }
  EXPECT_NEAR(runs[1].as_json()["best"]["bits_per_byte"].get<double>(), 1.442695, 1e-6);

  runs[1] = validated("bytes", 4, 1);
  EXPECT_TRUE(mentions(make_report(runs), R"("best">2.000<)"));

  for (const char* tokenizer : {"bytes", ""}) {
    page = make_report(std::array{validated(tokenizer, 2, 1), validated("", 4, std::nullopt)});
    EXPECT_FALSE(mentions(page, R"("best">)"));
    EXPECT_TRUE(mentions(page, "No run is marked best"));
  }

  runs = {validated("", 2, std::nullopt), validated("", 4, std::nullopt)};
  runs[0].info.model = runs[1].info.model = "tiny";
  EXPECT_TRUE(mentions(make_report(runs), R"("best">2.000<)"));
  runs[1].info.settings["tokenizer"] = "other";
  EXPECT_FALSE(mentions(make_report(runs), R"("best">)"));
}

TEST(Report, NeitherItNorARunsRecordHoldsAnAbsolutePath) {
  RunView run = validated("bytes", 2, 1);
  run.info.model = "/home/ada/base/";
  run.info.error = "/home/ada/run/model.safetensors: cannot be written";
  run.info.settings = {{"data", "/home/ada/my book.txt"}, {"tokenizer", "owner/name"}};
  run.problems = {"/home/ada/run/metrics.jsonl: left out its last line"};
  for (const std::string& text : {make_report({&run, 1}), json_page(run.info.as_json())}) {
    EXPECT_FALSE(mentions(text, "/ada"));
    for (const char* words : {".../my book.txt", "owner/name", ".../model.safetensors: cannot"}) {
      EXPECT_TRUE(mentions(text, words));
    }
  }
}

TEST(Report, NamesRunsBrieflyAndReplacesNothingButAPage) {
  test::Scratch scratch;
  std::vector<std::string> folders;
  for (const std::string name : {"a/run", "b/run", "c/other/"}) {
    scratch.write(name + "/metrics.jsonl", R"({"step": 1, "loss": 2})");
    folders.push_back(scratch / name);
  }
  const std::vector<RunView> runs = read_runs(folders);
  EXPECT_EQ(runs.at(1).name, "b/run");
  EXPECT_EQ(runs.at(2).name, "other");

  EXPECT_TRUE(test::refuses([&] { write_report(scratch / "a", ""); }, "is a folder"));
  EXPECT_TRUE(
      test::refuses([&] { write_report(scratch / "a/run/metrics.jsonl", ""); }, "other file"));
  write_report(scratch / "new/page.html", "first");
  write_report(scratch / "new/page.html", "second");
  EXPECT_EQ(test::read(scratch / "new/page.html"), "second");
}

}  // namespace
}  // namespace propane::monitor
