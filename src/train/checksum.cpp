#include "train/checksum.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <new>

namespace propane::train {

Checksum::Checksum() : state_(XXH3_createState(), XXH3_freeState) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

Checksum& Checksum::add(Bytes bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

uint64_t Checksum::value() const { return XXH3_64bits_digest(state_.get()); }

std::string fingerprint(Bytes bytes) {
  return fmt::format("{} bytes, checksum {:016x}", bytes.size(), Checksum().add(bytes).value());
}

std::string fingerprint(const text::Tokens& tokens) {
  Checksum checksum;
  tokens.for_each_piece(
      [&](int64_t /*first*/, std::span<const int32_t> ids) { checksum.add(std::as_bytes(ids)); });
  return fmt::format("{} tokens, checksum {:016x}", tokens.size(), checksum.value());
}

}  // namespace propane::train
