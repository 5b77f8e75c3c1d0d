#include "text/text_file.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"
#include "base/release_pages.h"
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

constexpr size_t kPieceBytes = 1 << 20;

class PieceReader {
 public:
  explicit PieceReader(const std::filesystem::path& path)
      : source_(path.string()), file_(path), rest_(file_.text()) {
    for (const WideEncoding& encoding : kWideEncodings) {
      if (wide_ == nullptr && rest_.starts_with(encoding.mark)) wide_ = &encoding;
    }
    if (wide_ != nullptr) rest_.remove_prefix(wide_->mark.size());
    while (wide_ == nullptr && rest_.starts_with("\xEF\xBB\xBF")) rest_.remove_prefix(3);
  }

  void read_all(const TextSink& sink) {
    while (!rest_.empty()) {
      const std::string_view before = rest_;
      const std::string_view piece = wide_ != nullptr ? take_wide() : take_utf8();
      line_ = line_after(piece);
      sink(piece);
      release_pages(file_, std::as_bytes(std::span(before).first(before.size() - rest_.size())));
    }
  }

 private:
  [[nodiscard]] int64_t line_after(std::string_view text) const {
    return line_ + std::count(text.begin(), text.end(), '\n');
  }

  std::string_view take_utf8() {
    size_t size = std::min(kPieceBytes, rest_.size());
    while (size < rest_.size() && size < kPieceBytes + 3 && is_continuation(rest_[size])) ++size;
    if (rest_.substr(size - 1).starts_with("\r\n")) ++size;
    const std::string_view piece = rest_.substr(0, size);
    rest_.remove_prefix(size);
    // NUL is valid UTF-8, so unmarked UTF-16 and small token ids would pass the check below.
    zeros_ += std::count(piece.begin(), piece.end(), '\0');
    if (zeros_ > 1 && zeros_ * 50 > file_.text().size() - rest_.size()) {
      throw Error(
          "{}: is not UTF-8 text: it is full of zero bytes; save it as UTF-8, or if it holds "
          "token ids, name it *.bin",
          source_);
    }
    if (const size_t end = valid_utf8_prefix(piece); end < piece.size()) {
      throw Error(
          "{}:{}: is not UTF-8 text (byte {:#04x}); save it as UTF-8, for example with "
          "`iconv -f cp1252 -t utf-8`",
          source_, line_after(piece.substr(0, end)), static_cast<uint8_t>(piece[end]));
    }
    return piece;
  }

  std::string_view take_wide() {
    const size_t width = wide_->mark.size();
    const auto broken = [&] {
      return Error("{}:{}: is not valid UTF-{}; save the file again, as UTF-8", source_,
                   line_after(decoded_), 8 * width);
    };
    const auto take = [&] {
      if (rest_.size() < width) throw broken();
      char32_t unit = 0;
      for (size_t i = 0; i < width; ++i) {
        unit = unit << 8 | static_cast<uint8_t>(rest_[wide_->big_endian ? i : width - 1 - i]);
      }
      rest_.remove_prefix(width);
      return unit;
    };
    decoded_.clear();
    while (!rest_.empty() && (decoded_.size() < kPieceBytes || decoded_.back() == '\r')) {
      char32_t code = take();
      if (width == 2 && code >= 0xD800 && code < 0xDC00) {
        const char32_t low = take();
        if (low < 0xDC00 || low > 0xDFFF) throw broken();
        code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
      }
      if (code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) throw broken();
      append_utf8(decoded_, code);
    }
    return decoded_;
  }

  std::string source_;
  MappedFile file_;
  std::string_view rest_;
  const WideEncoding* wide_ = nullptr;
  std::string decoded_;
  int64_t line_ = 1;
  size_t zeros_ = 0;
};

}  // namespace

std::string extension_of(const std::filesystem::path& path) {
  std::string extension = path.extension().string();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

void stream_text(const std::filesystem::path& path, const TextSink& sink) {
  PieceReader(path).read_all(sink);
}

std::string read_text(const std::filesystem::path& path) {
  std::string text;
  stream_text(path, [&](std::string_view piece) { text += piece; });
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

}  // namespace propane::text
