#include "data/token_file.h"

#include <array>
#include <cstring>

#include "base/error.h"
#include "base/mapped_file.h"

namespace propane::data {
namespace {

// llm.c's header is 256 int32s: a magic number, a version, the count of tokens, and zeros.
constexpr size_t kHeaderBytes = 1024;

struct HeaderKind {
  int32_t magic;
  int32_t version;
  size_t id_bytes;
};
constexpr std::array kHeaderKinds = {HeaderKind{20240520, 1, 2}, HeaderKind{20240801, 7, 4}};

constexpr const char* kBareRemedy = "write the ids with `ids.astype('<u2').tofile(path)`";

// Ids of twice the width would pass for valid ones, with their small upper halves in between.
bool looks_wider(const Tokens& tokens, int64_t largest_upper_half) {
  std::vector<int32_t> start(std::min<int64_t>(tokens.size(), 4096));
  tokens.copy(0, start);
  for (size_t i = 1; i < start.size(); i += 2) {
    if (start[i] > largest_upper_half) return false;
  }
  return start.size() >= 64 && std::ranges::max(start) > largest_upper_half + 1;
}

}  // namespace

Tokens read_token_file(const std::filesystem::path& path, int64_t vocab_size) {
  const auto file = std::make_shared<const MappedFile>(path);
  const Bytes bytes = file->bytes();
  const std::string source = path.string();
  if (bytes.empty()) throw Error("{}: is empty; give a file that holds token ids", source);

  std::array<int32_t, 3> header{};
  std::memcpy(header.data(), bytes.data(), std::min(bytes.size(), sizeof(header)));
  const auto [magic, version, count] = header;
  for (const HeaderKind& kind : kHeaderKinds) {
    if (magic != kind.magic) continue;
    if (version != kind.version) {
      throw Error("{}: has version {} of llm.c's header, where propane reads {}; {}", source,
                  version, kind.version, kBareRemedy);
    }
    if (count < 0 || bytes.size() != kHeaderBytes + count * kind.id_bytes) {
      throw Error(
          "{}: its llm.c header promises {} tokens, which {} bytes do not match; download "
          "or make the file again",
          source, count, bytes.size());
    }
    return {file, bytes.subspan(kHeaderBytes), kind.id_bytes};
  }

  if (file->text().starts_with("\x93NUMPY")) {
    throw Error("{}: is a NumPy file, with a header; {}", source, kBareRemedy);
  }
  if (bytes.size() % 2 != 0) {
    throw Error("{}: has an odd byte count ({}), so it is cut or not uint16 ids; {}", source,
                bytes.size(), kBareRemedy);
  }
  Tokens tokens(file, bytes, sizeof(uint16_t));
  const int64_t upper_half = (vocab_size - 1) >> 16;
  if (upper_half > 0 && bytes.size() % 4 == 0 && looks_wider(tokens, upper_half)) {
    tokens = {file, bytes, sizeof(uint32_t)};
  }
  if (looks_wider(tokens, 0)) {
    throw Error(
        "{}: every other id is zero, so its ids are 32 or 64 bits wide; {}", source,
        upper_half > 0 ? "write the ids with `ids.astype('<u4').tofile(path)`" : kBareRemedy);
  }
  return tokens;
}

}  // namespace propane::data
