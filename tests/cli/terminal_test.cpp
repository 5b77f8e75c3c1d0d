// The dashboard on a pseudo-terminal: it gives the terminal back on every way out.
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <array>

#include "model/config_json.h"
#include "support/messages.h"
#include "support/program.h"
#include "support/small_model.h"

namespace propane::cli {
namespace {

using test::mentions;

constexpr std::string_view kEnter = "\x1b[?1049h\x1b[?25l";
constexpr std::string_view kLeave = "\x1b[?25h\x1b[?1049l";

// A shell with job control, as a user has, on a terminal of its own.
class Terminal {
 public:
  Terminal(const std::filesystem::path& folder, const std::string& script)
      : fd_(posix_openpt(O_RDWR | O_NOCTTY)) {
    PROPANE_CHECK(fd_ >= 0 && grantpt(fd_) == 0 && unlockpt(fd_) == 0, "no pseudo-terminal");
    const std::string name = ptsname(fd_);
    const std::string whole = fmt::format(
        "cd '{}'; export TERM=xterm LC_ALL= LC_CTYPE= LANG=C.UTF-8 NO_COLOR=; ulimit -c 0 -t 20; "
        "trap : INT; set -m; propane='{}'; {}; echo status $?.",
        folder.string(), PROPANE_PROGRAM, script);
    shell_ = fork();
    if (shell_ == 0) {
      close(fd_);
      setsid();
      const int end = open(name.c_str(), O_RDWR);
      ioctl(end, TIOCSCTTY, 0);
      for (const int stream : {0, 1, 2}) dup2(end, stream);
      for (const int signal : {SIGINT, SIGQUIT, SIGTSTP}) std::signal(signal, SIG_DFL);
      execl("/bin/bash", "bash", "-c", whole.c_str(), nullptr);
      _exit(127);
    }
  }
  ~Terminal() {
    close(fd_);  // Hangs up on whatever is left.
    waitpid(shell_, nullptr, 0);
  }
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  // Reads on until `words` come, after those that were last awaited.
  testing::AssertionResult await(std::string_view words) {
    while (text_.find(words, seen_) == std::string::npos) {
      std::array<char, 4096> bytes{};
      pollfd ready{.fd = fd_, .events = POLLIN};
      const ssize_t size = poll(&ready, 1, 60'000) > 0 ? read(fd_, bytes.data(), bytes.size()) : 0;
      if (size <= 0)
        return testing::AssertionFailure() << "no '" << words << "' in:\n" << lasting();
      text_.append(bytes.data(), size);
    }
    seen_ = text_.find(words, seen_) + words.size();
    return testing::AssertionSuccess();
  }
  void type(std::string_view keys) const { ASSERT_GT(write(fd_, keys.data(), keys.size()), 0); }
  void resize(uint16_t columns, uint16_t rows) const {
    const winsize size{.ws_row = rows, .ws_col = columns};
    ioctl(fd_, TIOCSWINSZ, &size);
  }
  [[nodiscard]] const std::string& text() const { return text_; }

  // What has been written to the ordinary screen.
  [[nodiscard]] std::string lasting() const {
    std::string rest = text_;
    for (size_t enter = 0; (enter = rest.find(kEnter)) != std::string::npos;) {
      const size_t leave = rest.find(kLeave, enter);
      rest.erase(enter, leave == std::string::npos ? leave : leave + kLeave.size() - enter);
    }
    return rest;
  }

 private:
  int fd_;
  pid_t shell_;
  std::string text_;
  size_t seen_ = 0;
};

class OnATerminal : public testing::Test {
 protected:
  OnATerminal() {
    scratch_.write("story.txt", std::string(400, 'a'));
    scratch_.write("small.json", model::print_config(test::small_config()));
  }

  static std::string train(const std::string& flags) {
    return "$propane train --model small.json --data story.txt --device cpu --threads 1 "
           "--seq-len 16 --batch-size 1 --out run --overwrite " +
           flags;
  }

  // The shell's last words are on the ordinary screen only if the program has gone back to it.
  static void expect_end(Terminal& terminal, int status, std::initializer_list<const char*> words) {
    ASSERT_TRUE(terminal.await(fmt::format("status {}.", status)));
    EXPECT_TRUE(mentions(terminal.lasting(), fmt::format("status {}.", status)));
    for (const char* word : words) EXPECT_TRUE(mentions(terminal.lasting(), word));
  }

  test::Scratch scratch_;
};

TEST_F(OnATerminal, AFinishedRunLeavesASummaryAndItsNotices) {
  Terminal terminal(scratch_.path(), train("--steps 3 --device emu --loss-scale 1073741824"));
  expect_end(terminal, 0,
             {"note: step 1 overflowed", "finished", "emulator", "saved run at step 3"});
  EXPECT_TRUE(mentions(terminal.text(), std::string(kEnter)));
}

TEST_F(OnATerminal, AnErrorIsPrintedWhereItStays) {
  Terminal terminal(scratch_.path(), train("--steps 50 --lr 1e30"));
  expect_end(terminal, 2, {"error: step", "diverged"});
}

TEST_F(OnATerminal, CtrlZAResizeAndTwoCtrlCs) {
  Terminal terminal(scratch_.path(), train("--steps 1000000000; echo paused; read; fg"));
  ASSERT_TRUE(terminal.await("tokens/s"));
  terminal.type("\x1a");
  ASSERT_TRUE(terminal.await("paused"));
  EXPECT_TRUE(mentions(terminal.lasting(), "paused"));
  terminal.resize(120, 40);
  terminal.type("\n");
  ASSERT_TRUE(terminal.await(kEnter));
  ASSERT_TRUE(terminal.await("\x1b[30;1H"));
  terminal.type("\x03\x03");
  expect_end(terminal, 130, {"tokens/s", "interrupted; to go on", "saved run at step"});
}

TEST_F(OnATerminal, SigtermAndCtrlBackslash) {
  const std::string endless = train("--steps 1000000000");
  Terminal ended(scratch_.path(), "export propane; sh -c 'echo $$ >pid; exec " + endless + "'");
  ASSERT_TRUE(ended.await("tokens/s"));
  kill(std::stoi(test::read(scratch_ / "pid")), SIGTERM);
  expect_end(ended, 130, {"saved run at step"});

  Terminal quit(scratch_.path(), endless);
  ASSERT_TRUE(quit.await("tokens/s"));
  quit.type("\x1c");
  expect_end(quit, 128 + SIGQUIT, {});
}

TEST_F(OnATerminal, ItDrawsOnlyWhatTheTerminalCanTake) {
  for (const std::string& script : {"TERM=dumb " + train("--steps 2"), train("--steps 2 --plain"),
                                    train("--steps 2 & wait $!"), train("--steps 2 2>&1 | cat")}) {
    Terminal terminal(scratch_.path(), script);
    expect_end(terminal, 0, {"step 2/2  loss"});
    EXPECT_FALSE(mentions(terminal.text(), "\x1b")) << script;
  }
  Terminal bare(scratch_.path(), "NO_COLOR=1 LANG=C " + train("--steps 2 --sample-every 1"));
  expect_end(bare, 0, {"sample at step 2"});
  EXPECT_FALSE(mentions(bare.text(), "\x1b[0"));
  for (const char c : bare.text()) ASSERT_EQ(c & 0x80, 0);
}

TEST_F(OnATerminal, NamesArePrintedAsText) {
  scratch_.write("x\x1b[31m.json", test::read(scratch_ / "small.json"));
  scratch_.write("x\x1b[31m.mil",
                 "program(1.3) { func main<ios18>(tensor<fp16, [1, 32, 1, 32]> x) {"
                 "tensor<fp16, [1, 32, 1, 32]> y = relu(x = x); } -> (y); }");
  for (const char* command :
       {"plan --model x*.json", "mil check x*.mil", "mil check x*.mil | cat",
        "export --model small.json --format hf --out $'x\\e[31m'", "watch $'x\\e[31m'y --plain"}) {
    Terminal terminal(scratch_.path(), std::string("$propane ") + command);
    ASSERT_TRUE(terminal.await("status "));
    EXPECT_TRUE(mentions(terminal.text(), "x\\x1b[31m")) << command;
    EXPECT_FALSE(mentions(terminal.text(), "x\x1b[31m")) << command;
  }
}

TEST_F(OnATerminal, NoFileTakesThePlaceOfAClosedStream) {
  Terminal terminal(scratch_.path(),
                    "mkdir a b c; run=\"$propane export --model small.json --format gguf --out\"; "
                    "$run a/m.gguf && $run b/m.gguf 2>&- && $run c/m.gguf <&- >&- 2>&-");
  expect_end(terminal, 2, {});  // The last could not print its result.
  EXPECT_TRUE(test::snapshot(scratch_ / "b") == test::snapshot(scratch_ / "a"));
  EXPECT_TRUE(test::snapshot(scratch_ / "c") == test::snapshot(scratch_ / "a"));
}

TEST_F(OnATerminal, AReportReplacesAnotherProgramsPageOnlyIfToldTo) {
  scratch_.write("run/metrics.jsonl", R"({"step": 1, "loss": 2})");
  scratch_.write("report.html", "<title>Tests</title>");
  Terminal refused(scratch_.path(), "$propane report run");
  expect_end(refused, 2, {"propane did not write it"});
  EXPECT_EQ(test::read(scratch_ / "report.html"), "<title>Tests</title>");
  Terminal told(scratch_.path(), "$propane report run --out report.html && $propane report run");
  expect_end(told, 0, {});
}

TEST_F(OnATerminal, WatchWaitsForARunAndEndsWithIt) {
  Terminal watcher(scratch_.path(), "$propane watch run");
  ASSERT_TRUE(watcher.await("No run has started"));
  Terminal trainer(scratch_.path(), train("--steps 5"));
  expect_end(trainer, 0, {});
  expect_end(watcher, 0, {"finished", "tokens/s"});

  Terminal follower(scratch_.path(), "$propane watch run --follow");
  ASSERT_TRUE(follower.await("finished"));
  follower.type("\x03");
  expect_end(follower, 130, {"finished"});
}

}  // namespace
}  // namespace propane::cli
