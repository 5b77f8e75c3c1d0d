#include "base/checksum.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <new>

namespace propane {

Checksum::Checksum(uint64_t seed) : state_(XXH3_createState(), XXH3_freeState) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset_withSeed(state_.get(), seed);
}

Checksum& Checksum::add(Bytes bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

uint64_t Checksum::value() const { return XXH3_64bits_digest(state_.get()); }

std::string fingerprint(Bytes bytes) {
  return fmt::format("{} bytes, checksum {:016x}", bytes.size(), Checksum().add(bytes).value());
}

}  // namespace propane
