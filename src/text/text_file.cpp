#include "text/text_file.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"
#include "base/mapped_file.h"
#include "text/utf8.h"

namespace propane::text {
namespace {

using namespace std::string_view_literals;

struct WideEncoding {
  std::string_view mark;  // One code unit.
  bool big_endian;
};

// UTF-32 first: its little-endian mark starts with UTF-16's.
constexpr std::array kWideEncodings = {
    WideEncoding{"\xFF\xFE\0\0"sv, false},
    WideEncoding{"\0\0\xFE\xFF"sv, true},
    WideEncoding{"\xFF\xFE"sv, false},
    WideEncoding{"\xFE\xFF"sv, true},
};

int64_t line_after(std::string_view text) { return 1 + std::count(text.begin(), text.end(), '\n'); }

std::string decode_wide(std::string_view bytes, WideEncoding encoding, const std::string& source) {
  const size_t width = encoding.mark.size();
  std::string text;
  const auto broken = [&] {
    return Error("{}:{}: is not valid UTF-{}; save the file again, as UTF-8", source,
                 line_after(text), 8 * width);
  };
  const auto take = [&] {
    if (bytes.size() < width) throw broken();
    char32_t unit = 0;
    for (size_t i = 0; i < width; ++i) {
      unit = unit << 8 | static_cast<uint8_t>(bytes[encoding.big_endian ? i : width - 1 - i]);
    }
    bytes.remove_prefix(width);
    return unit;
  };
  bytes.remove_prefix(width);
  while (!bytes.empty()) {
    char32_t code = take();
    if (width == 2 && code >= 0xD800 && code < 0xDC00) {
      const char32_t low = take();
      if (low < 0xDC00 || low > 0xDFFF) throw broken();
      code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
    }
    if (code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) throw broken();
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

std::string extension_of(const std::filesystem::path& path) {
  std::string extension = path.extension().string();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

std::string read_text(const std::filesystem::path& path) {
  const MappedFile file(path);
  std::string_view bytes = file.text();
  for (const WideEncoding& encoding : kWideEncodings) {
    if (bytes.starts_with(encoding.mark)) return decode_wide(bytes, encoding, path.string());
  }
  while (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  // NUL is valid UTF-8, so unmarked UTF-16 and small token ids would pass the check below.
  const int64_t zeros = std::count(bytes.begin(), bytes.end(), '\0');
  if (zeros > 1 && zeros * 50 > std::ssize(bytes)) {
    throw Error(
        "{}: is not UTF-8 text: it is full of zero bytes; save it as UTF-8, or if it holds "
        "token ids, name it *.bin",
        path.string());
  }
  if (const size_t end = valid_utf8_prefix(bytes); end < bytes.size()) {
    throw Error(
        "{}:{}: is not UTF-8 text (byte {:#04x}); save it as UTF-8, for example with "
        "`iconv -f cp1252 -t utf-8`",
        path.string(), line_after(bytes.substr(0, end)), static_cast<uint8_t>(bytes[end]));
  }
  return std::string(bytes);
}

void unify_line_ends(std::string& text) {
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
}

}  // namespace propane::text
