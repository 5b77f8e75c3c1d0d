#include "formats/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <optional>
#include <string>

#include "base/atomic_file.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/mapped_file.h"

namespace propane::formats {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxRank = 64;  // This is NumPy's own limit.

struct Element {
  char kind;  // 'b', 'i', 'u' or 'f'
  int size_bytes;
  bool big_endian;
};

std::optional<Element> find_element(std::string_view descr) {
  const bool big_endian = descr.starts_with('>');
  if (descr.find_first_of("<>|=") == 0) descr.remove_prefix(1);
  constexpr std::array kKnown = {"b1", "i1", "i2", "i4", "i8", "u1",
                                 "u2", "u4", "u8", "f2", "f4", "f8"};
  if (std::ranges::find(kKnown, descr) == kKnown.end()) return std::nullopt;
  return Element{descr[0], descr[1] - '0', big_endian};
}

uint64_t read_bits(std::string_view bytes, bool big_endian) {
  uint64_t bits = 0;
  for (size_t i = 0, size = bytes.size(); i < size; ++i) {
    bits = bits << 8 | static_cast<unsigned char>(bytes[big_endian ? i : size - 1 - i]);
  }
  return bits;
}

void append_bits(std::string& bytes, uint64_t bits, int size) {
  for (int i = 0; i < size; ++i) bytes.push_back(static_cast<char>(bits >> (8 * i)));
}

double decode(const Element& element, const char* bytes) {
  const uint64_t bits =
      read_bits({bytes, static_cast<size_t>(element.size_bytes)}, element.big_endian);
  const int unused = 64 - 8 * element.size_bytes;
  if (element.kind == 'b') return bits != 0 ? 1 : 0;
  if (element.kind == 'u') return static_cast<double>(bits);
  if (element.kind == 'i')
    return static_cast<double>(static_cast<int64_t>(bits << unused) >> unused);
  if (element.size_bytes == 2) return from_f16(static_cast<uint16_t>(bits));
  if (element.size_bytes == 4) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return std::bit_cast<double>(bits);
}

uint64_t encode(const Element& element, float value) {
  if (element.kind != 'f') return static_cast<int64_t>(value);
  if (element.size_bytes == 2) return to_f16(value);
  if (element.size_bytes == 4) return std::bit_cast<uint32_t>(value);
  return std::bit_cast<uint64_t>(double{value});
}

struct Header {
  Element element;
  bool fortran_order;
  Shape shape;
};

// The header is a Python dict: {'descr': '<f2', 'fortran_order': False, 'shape': (3, 4), }
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::optional<Element> element;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    expect("{");
    items("}", [&] {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        element = descr();
      } else if (key == "fortran_order") {
        fortran_order = take("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape") {
        shape = dims();
      } else {
        fail();
      }
    });
    if (!element || !fortran_order || !shape) fail();
    return {*element, *fortran_order, *shape};
  }

 private:
  [[noreturn]] static void fail() {
    throw Error("its header is damaged; save the array again with numpy.save");
  }

  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) fail();
  }

  template <class Item>
  void items(std::string_view closer, const Item& item) {
    while (!take(closer)) {
      item();
      if (!take(",")) return expect(closer);
    }
  }

  std::string_view quoted() {
    const std::string_view mark = take("\"") ? "\"" : "'";
    if (mark == "'") expect(mark);
    const std::string_view text = rest_.substr(0, rest_.find(mark));
    rest_.remove_prefix(text.size());
    expect(mark);
    return text;
  }

  Element descr() {
    constexpr std::string_view kRemedy = "save plain numbers, as with array.astype(numpy.float32)";
    if (take("[")) throw Error("its elements are records; {}", kRemedy);
    const std::string_view text = quoted();
    if (const auto element = find_element(text)) return *element;
    if (text.size() > 32 || std::ranges::any_of(text, [](char c) { return c < ' ' || c > '~'; })) {
      fail();
    }
    throw Error("its dtype, '{}', is not a bool, an integer or a float of up to 8 bytes; {}", text,
                kRemedy);
  }

  Shape dims() {
    std::vector<int64_t> sizes;
    expect("(");
    items(")", [&] {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc() || size < 0 || sizes.size() == kMaxRank) fail();
      rest_.remove_prefix(end - rest_.data());
      take("L");  // Python 2 wrote long integers so.
      sizes.push_back(size);
    });
    return Shape(std::move(sizes));
  }

  std::string_view rest_;
};

// Leaves `file` at the data.
Header read_header(std::string_view& file) {
  if (file.starts_with("PK\x03\x04")) {
    throw Error("it is a zip archive, such as an .npz; save the one array with numpy.save");
  }
  if (!file.starts_with(kMagic)) {
    throw Error("it is {}; write the array with numpy.save",
                file.empty() ? "empty" : "not an .npy file");
  }
  const auto take = [&](uint64_t size) {
    if (file.size() < size) throw Error("it ends within its header; copy or save it again");
    const std::string_view part = file.substr(0, size);
    file.remove_prefix(size);
    return part;
  };
  const int version = static_cast<unsigned char>(take(kMagic.size() + 2)[kMagic.size()]);
  if (version < 1 || version > 3) {
    throw Error("it has version {} of the format, not 1 to 3; save it with numpy.save", version);
  }
  const int length_bytes = version == 1 ? 2 : 4;
  return HeaderParser(take(read_bits(take(length_bytes), false))).parse();
}

NpyArray parse(std::string_view file) {
  const auto [element, fortran_order, shape] = read_header(file);
  const auto count = static_cast<uint64_t>(shape.elements());
  if (count > file.size() / element.size_bytes) {
    throw Error("it holds {} of the elements of {}; it was cut short, so copy or save it again",
                file.size() / element.size_bytes, shape.str());
  }
  if (const size_t extra = file.size() - count * element.size_bytes; extra > 0) {
    throw Error("{} bytes follow its array of {}; save one array to a file", extra, shape.str());
  }
  NpyArray array{shape, std::vector<double>(count)};
  for (uint64_t i = 0; i < count; ++i) {
    uint64_t stored = fortran_order ? 0 : i;
    uint64_t rest = i;
    for (int a = shape.rank() - 1; fortran_order && a >= 0; --a) {
      stored = stored * shape[a] + rest % shape[a];
      rest /= shape[a];
    }
    array.values[i] = decode(element, file.data() + stored * element.size_bytes);
  }
  return array;
}

}  // namespace

NpyArray read_npy(const std::filesystem::path& path) {
  const MappedFile file(path);
  try {
    return parse(file.text());
  } catch (const Error& error) {
    throw Error("{}: {}", path.string(), error.what());
  }
}

std::string npy_header(std::string_view descr, const Shape& shape) {
  std::string dims;
  for (const int64_t size : shape.dims())
    dims += fmt::format("{}{}", dims.empty() ? "" : ", ", size);
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   descr, dims, shape.rank() == 1 ? "," : "");
  // The data starts at a multiple of 64 bytes.
  constexpr int64_t kPrefixBytes = 10;
  header.resize(round_up(kPrefixBytes + std::ssize(header) + 1, 64) - kPrefixBytes, ' ');
  header.back() = '\n';

  std::string bytes(kMagic);
  append_bits(bytes, 1, 2);  // Version 1.0.
  append_bits(bytes, header.size(), 2);
  return bytes + header;
}

void write_npy(const std::filesystem::path& path, std::string_view descr, const Shape& shape,
               std::span<const float> values) {
  const std::optional<Element> element = find_element(descr);
  PROPANE_CHECK(element && !element->big_endian && std::ssize(values) == shape.elements(),
                "{} values as {} {}", values.size(), descr, shape.str());
  std::string bytes = npy_header(descr, shape);
  for (const float value : values) append_bits(bytes, encode(*element, value), element->size_bytes);
  write_file(path, bytes);
}

}  // namespace propane::formats
