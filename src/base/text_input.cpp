#include "base/text_input.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "base/error.h"
#include "base/release_pages.h"

namespace propane {
namespace {

using namespace std::string_view_literals;

struct Encoding {
  std::string_view mark;
  const char* name;
};

// UTF-32 comes first, because its little-endian mark starts with UTF-16's.
constexpr std::array kEncodings = {
    Encoding{"\xFF\xFE\0\0"sv, "UTF-32LE"}, Encoding{"\0\0\xFE\xFF"sv, "UTF-32BE"},
    Encoding{"\xFF\xFE"sv, "UTF-16LE"},     Encoding{"\xFE\xFF"sv, "UTF-16BE"},
    Encoding{"\xEF\xBB\xBF"sv, "UTF-8"},    Encoding{""sv, "UTF-8"},
};

constexpr size_t kPieceBytes = 1 << 20;

// Calls sink(text, the bytes that it came from) for one piece after another, while it returns true.
template <class Sink>
void decode(std::string_view bytes, const std::string& source, const Sink& sink) {
  const Encoding& encoding =
      *std::ranges::find_if(kEncodings, [&](const auto& e) { return bytes.starts_with(e.mark); });
  while (!encoding.mark.empty() && bytes.starts_with(encoding.mark)) {
    bytes.remove_prefix(encoding.mark.size());
  }
  const bool is_utf8 = encoding.name == "UTF-8"sv;
  // Zero bytes are valid UTF-8, so iconv would pass UTF-16 that has lost its mark.
  if (const std::string_view start = bytes.substr(0, 256);
      is_utf8 && start.substr(0, start.find('\n')).find('\0') != std::string_view::npos) {
    throw Error("{}:1: is not UTF-8 text (it has zero bytes); save it as UTF-8", source);
  }
  // Some systems copy UTF-8 to UTF-8 unchecked, so it is converted to UTF-16 for the check alone.
  const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter(
      iconv_open(is_utf8 ? "UTF-16LE" : "UTF-8", encoding.name), iconv_close);
  PROPANE_CHECK(reinterpret_cast<intptr_t>(converter.get()) != -1, "iconv lacks {}", encoding.name);
  std::string buffer(2 * std::min(kPieceBytes, bytes.size()), '\0');
  for (int64_t line = 1; !bytes.empty();) {
    char* in = const_cast<char*>(bytes.data());
    char* out = buffer.data();
    size_t in_left = std::min(kPieceBytes, bytes.size()), out_left = buffer.size();
    iconv(converter.get(), &in, &in_left, &out, &out_left);
    std::string_view used = bytes.substr(0, in - bytes.data());
    // A bad sequence stops one call, and is then the first thing that the next call meets.
    if (used.empty()) {
      throw Error("{}:{}: is not {} text (byte {:#04x}); save it as UTF-8{}", source, line,
                  encoding.name, static_cast<uint8_t>(bytes[0]),
                  is_utf8 ? ", for example with `iconv -f cp1252 -t utf-8`" : "");
    }
    std::string_view text = is_utf8 ? used : std::string_view(buffer.data(), out);
    if (text.size() > 1 && text.ends_with('\r') && used.size() < bytes.size()) {
      text.remove_suffix(1);
      used.remove_suffix(is_utf8 ? 1 : encoding.mark.size());
    }
    line += std::ranges::count(text, '\n');
    if (!sink(text, used)) return;
    bytes.remove_prefix(used.size());
  }
}

}  // namespace

void stream_text(const std::filesystem::path& path, const TextSink& sink) {
  const MappedFile file(path);
  decode(file.text(), path.string(), [&](std::string_view text, std::string_view used) {
    sink(text);
    release_pages(file, std::as_bytes(std::span(used)));
    return true;
  });
}

std::string read_text_start(const std::filesystem::path& path) {
  std::string start;
  decode(MappedFile(path).text(), path.string(), [&](std::string_view text, std::string_view) {
    start = text;
    return false;
  });
  return start;
}

std::string read_text(const std::filesystem::path& path) {
  std::string text;
  text.reserve(MappedFile(path).bytes().size());
  stream_text(path, [&](std::string_view piece) { text += piece; });
  return text;
}

std::string decode_text(std::string_view bytes, const std::string& source) {
  std::string text;
  decode(bytes, source, [&](std::string_view piece, std::string_view) {
    text += piece;
    return true;
  });
  return text;
}

void unify_line_ends(std::string& text) {
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
}

std::string ascii_lower(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

std::string extension_of(const std::filesystem::path& path) {
  return ascii_lower(path.extension().string());
}

}  // namespace propane
