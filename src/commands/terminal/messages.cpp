#include "commands/terminal/messages.h"

#include <histedit.h>
#include <termios.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>
#include <iostream>
#ifdef __APPLE__
#include <xlocale.h>
#endif

#include "base/error.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace propane::commands {
namespace {

constexpr size_t kMaxMessageBytes = size_t{1} << 24;  // This is far past any context.
constexpr int kLinesRecalled = 1000;

// libedit drops every character that the locale lacks, so it runs in UTF-8 whatever the user's is.
class Utf8Locale {
 public:
  Utf8Locale() {
#ifdef __APPLE__
    static const auto kUtf8 = newlocale(LC_CTYPE_MASK, "UTF-8", nullptr);
#else
    static const auto kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
#endif
    before_ = uselocale(kUtf8);
  }
  ~Utf8Locale() { uselocale(before_); }
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;

 private:
  locale_t before_;
};

}  // namespace

class Messages::Editor {
 public:
  Editor() {
    const Utf8Locale locale;
    tcgetattr(STDIN_FILENO, &mode_);
    editor_.reset(el_init("propane", stdin, stderr, stderr));
    HistEvent event;
    history(history_.get(), &event, H_SETSIZE, kLinesRecalled);
    el_set(editor_.get(), EL_HIST, history, history_.get());
    el_set(editor_.get(), EL_EDITOR, "emacs");
    el_set(editor_.get(), EL_SIGNAL, 1);  // It handles Ctrl-Z and a resized window.
    el_set(editor_.get(), EL_BIND, "^I", "ed-insert", nullptr);  // Pasted text may hold tabs.
  }

  std::optional<std::string> read_line(bool continues) {
    const Utf8Locale locale;
    using Prompt = const char* (*)(EditLine*);
    const Prompt first = [](EditLine*) { return "> "; }, further = [](EditLine*) { return ". "; };
    el_set(editor_.get(), EL_PROMPT, continues ? further : first);
    // libedit would show the prompt first, and a Ctrl-D typed in between would be lost.
    el_set(editor_.get(), EL_PREP_TERM, 1);
    int count = 0;
    const char* typed = el_gets(editor_.get(), &count);
    if (typed == nullptr) {
      std::fputs("\n", stderr);
      return std::nullopt;
    }
    std::string line = typed;
    if (line.ends_with('\n')) line.pop_back();
    HistEvent event;
    if (!line.empty()) history(history_.get(), &event, H_ENTER, line.c_str());
    return line;
  }

  void restore() const { tcsetattr(STDIN_FILENO, TCSANOW, &mode_); }

 private:
  termios mode_{};
  std::unique_ptr<History, void (*)(History*)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{nullptr, el_end};
};

Messages::Messages() : editor_(isatty(STDIN_FILENO) != 0 ? std::make_unique<Editor>() : nullptr) {}

Messages::~Messages() = default;

// libedit would hold a line of any length, and would drop the bytes that are not UTF-8.
std::optional<std::string> Messages::read_piped_line() {
  if (!buffer_) buffer_.reset(new char[kMaxMessageBytes]);
  std::cin.getline(buffer_.get(), kMaxMessageBytes);
  if (std::ferror(stdin) != 0) throw Error("standard input: cannot be read; give lines of text");
  if (std::cin.gcount() == 0) return std::nullopt;
  std::string line(buffer_.get(), std::cin.gcount() - (std::cin.good() ? 1 : 0));
  if (line.ends_with('\r')) line.pop_back();
  if (line_ == 1 && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
  return line;
}

std::optional<std::string> Messages::next() {
  for (std::string message; !ended_;) {
    ++line_;
    const std::optional<std::string> line =
        editor_ ? editor_->read_line(!message.empty()) : read_piped_line();
    ended_ = !line;
    message += line.value_or("");
    if (message.size() + 1 >= kMaxMessageBytes) {
      throw Error("{}: makes a message of 16 MiB or more; give each message a line", place());
    }
    if (line &&
        (line->find('\0') != std::string::npos || text::valid_utf8_prefix(*line) < line->size())) {
      throw Error("{}: is not UTF-8 text; save it as UTF-8", place());
    }
    if (message.ends_with('\\') && !std::cin.eof()) {
      message.back() = '\n';
    } else if (!text::jinja::strip_left(message).empty()) {
      return message;
    } else {
      message.clear();
    }
  }
  return std::nullopt;
}

std::string Messages::place() const { return fmt::format("standard input, line {}", line_); }

void Messages::restore_terminal() const {
  if (editor_) editor_->restore();
}

}  // namespace propane::commands
