// A chat's messages, from standard input.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace propane::commands {

// A message is a line, or several if all but the last end in a backslash. On a terminal, lines can
// be edited and recalled.
class Messages {
 public:
  Messages();
  ~Messages();
  Messages(const Messages&) = delete;
  Messages& operator=(const Messages&) = delete;

  // Gives UTF-8 that is not blank, or nothing at the end of the input. Throws Error.
  std::optional<std::string> next();

  [[nodiscard]] bool is_terminal() const { return editor_ != nullptr; }
  // Names the last line that was read, for an error.
  [[nodiscard]] std::string place() const;
  // Takes the terminal out of the editor's mode. Any thread may call it, before the program ends.
  void restore_terminal() const;

 private:
  class Editor;

  std::optional<std::string> read_piped_line();

  std::unique_ptr<Editor> editor_;
  std::unique_ptr<char[]> buffer_;  // Its pages are touched only as far as lines reach.
  int64_t line_ = 0;
  bool ended_ = false;
};

}  // namespace propane::commands
