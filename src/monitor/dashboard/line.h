// A line of a terminal, which knows its width and can hold no control character.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace propane::monitor {

enum class Ink : uint8_t { kPlain, kDim, kBold, kCyan, kYellow, kGreen, kMagenta, kRed };

// Says what a terminal can show.
struct Look {
  bool colour = true;
  bool unicode = true;  // Otherwise each character gives way to ASCII of the same width.
};

class Line {
 public:
  Line() = default;
  explicit Line(std::string_view text, Ink ink = Ink::kPlain) { add(text, ink); }

  Line& add(std::string_view text, Ink ink = Ink::kPlain);  // It takes any bytes.
  Line& add(char32_t code, Ink ink, int count = 1);         // The glyph must be one column wide.
  Line& add(const Line& more);
  Line& pad(int width);
  // Ends the line with an ellipsis if anything is lost.
  Line& cut(int width);
  // Puts `right` against the right edge, and cuts this to make room.
  Line& justify(const Line& right, int width);

  [[nodiscard]] int width() const { return width_; }
  // Breaks between words where it can. `width` must be at least 2.
  [[nodiscard]] std::vector<Line> wrap(int width) const;
  [[nodiscard]] std::string str(Look look) const;

 private:
  struct Cell {
    char32_t code;
    int width;
    Ink ink;
  };
  void push(const Cell& cell);

  std::vector<Cell> cells_;
  int width_ = 0;
};

}  // namespace propane::monitor
