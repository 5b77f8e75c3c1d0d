#include "data/tokens.h"

#include <fmt/format.h>

#include "base/checksum.h"
#include "base/error.h"

namespace propane::data {

Tokens::Tokens(std::vector<int32_t> ids) {
  auto owned = std::make_shared<const std::vector<int32_t>>(std::move(ids));
  ids_ = std::as_bytes(std::span(*owned));
  owner_ = std::move(owned);
}

Tokens Tokens::slice(int64_t first, int64_t count) const {
  PROPANE_CHECK(first >= 0 && count >= 0 && first + count <= size(), "tokens {} + {} of {}", first,
                count, size());
  return {owner_, ids_.subspan(first * id_bytes_, count * id_bytes_), id_bytes_};
}

void Tokens::copy(int64_t first, std::span<int32_t> to) const {
  const std::byte* from = slice(first, std::ssize(to)).ids_.data();
  if (id_bytes_ == sizeof(uint16_t)) {
    std::copy_n(reinterpret_cast<const uint16_t*>(from), to.size(), to.begin());
  } else {
    std::copy_n(reinterpret_cast<const int32_t*>(from), to.size(), to.begin());
  }
}

std::string fingerprint(const Tokens& tokens) {
  Checksum checksum;
  tokens.for_each_piece(
      [&](int64_t /*first*/, std::span<const int32_t> ids) { checksum.add(std::as_bytes(ids)); });
  return fmt::format("{} tokens, checksum {:016x}", tokens.size(), checksum.value());
}

}  // namespace propane::data
