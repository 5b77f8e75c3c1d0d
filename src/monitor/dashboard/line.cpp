#include "monitor/dashboard/line.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "text/printable.h"
#include "text/utf8.h"

namespace propane::monitor {
namespace {

// These use the terminal's own palette, which suits a light theme and a dark one.
constexpr std::array kSequences = {"\x1b[0m",    "\x1b[0;2m",  "\x1b[0;1m",  "\x1b[0;36m",
                                   "\x1b[0;33m", "\x1b[0;32m", "\x1b[0;35m", "\x1b[0;31m"};

// Terminals disagree on the width of what joiners and variation selectors make.
bool is_unsettled(char32_t code) {
  return utf8proc_category(static_cast<int32_t>(code)) == UTF8PROC_CATEGORY_CF ||
         (code >= 0xFE00 && code <= 0xFE0F);
}

char ascii_for(char32_t code) {
  if (code < 0x80) return static_cast<char>(code);
  if (code >= 0x2800 && code <= 0x28FF) {  // Braille, by the half of the cell that has dots.
    const bool top = (code & 0x1B) != 0, bottom = (code & 0xE4) != 0;
    return top && bottom ? ':' : top ? '\'' : '.';
  }
  constexpr std::u32string_view kFrom = U"─━│┤└┬●·…█▒░▁▂▃▄▅▆▇";
  constexpr std::string_view kTo = "-=|+++o-~#=.__..-''";
  const size_t index = kFrom.find(code);
  return index == std::u32string_view::npos ? '?' : kTo[index];
}

}  // namespace

void Line::push(const Cell& cell) {
  cells_.push_back(cell);
  width_ += cell.width;
}

Line& Line::add(std::string_view text, Ink ink) {
  const std::string safe = text::printable_line(text);
  for (std::string_view rest = safe; !rest.empty();) {
    const auto [code, size] = text::first_character(rest);
    if (!is_unsettled(code)) push({code, utf8proc_charwidth(static_cast<int32_t>(code)), ink});
    rest.remove_prefix(size);
  }
  return *this;
}

Line& Line::add(char32_t code, Ink ink, int count) {
  for (int i = 0; i < count; ++i) push({code, 1, ink});
  return *this;
}

Line& Line::add(const Line& more) {
  for (const Cell& cell : more.cells_) push(cell);
  return *this;
}

Line& Line::pad(int width) { return add(U' ', Ink::kPlain, width - width_); }

Line& Line::cut(int width) {
  if (width_ <= width) return *this;
  for (; !cells_.empty() && width_ >= width; cells_.pop_back()) width_ -= cells_.back().width;
  return add(U'…', Ink::kDim, width > 0 ? 1 : 0);
}

Line& Line::justify(const Line& right, int width) {
  return cut(width - right.width() - 1).pad(width - right.width()).add(right).cut(width);
}

std::vector<Line> Line::wrap(int width) const {
  std::vector<Line> lines;
  for (size_t first = 0; first < cells_.size() || lines.empty();) {
    size_t end = first, space = first;
    for (int used = 0; end < cells_.size(); ++end) {
      if (cells_[end].code == U' ') space = end;
      used += cells_[end].width;
      if (used > width) break;
    }
    const bool at_space = end < cells_.size() && space > first;
    if (at_space) end = space;
    Line& line = lines.emplace_back();
    for (size_t i = first; i < end; ++i) line.push(cells_[i]);
    first = at_space ? end + 1 : std::max(end, first + 1);
  }
  return lines;
}

std::string Line::str(Look look) const {
  size_t end = cells_.size();
  while (end > 0 && cells_[end - 1].code == U' ') --end;
  std::string text;
  Ink ink = Ink::kPlain;
  for (size_t i = 0; i < end; ++i) {
    const Cell& cell = cells_[i];
    if (look.colour && cell.ink != ink && cell.code != U' ') {
      ink = cell.ink;
      text += kSequences[static_cast<size_t>(ink)];
    }
    if (look.unicode) {
      text::append_utf8(text, cell.code);
    } else {
      text.append(cell.width, ascii_for(cell.code));
    }
  }
  return ink == Ink::kPlain ? text : text + kSequences[0];
}

}  // namespace propane::monitor
