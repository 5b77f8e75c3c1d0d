// XXH3 with 64 bits. It detects damage and mix-ups, not forgery.
#pragma once

#include <memory>
#include <string>

#include "base/buffer.h"

struct XXH3_state_s;

namespace propane {

class Checksum {
 public:
  explicit Checksum(uint64_t seed = 0);
  Checksum& add(Bytes bytes);
  Checksum& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }
  [[nodiscard]] uint64_t value() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

// "1115394 bytes, checksum 0123456789abcdef"
std::string fingerprint(Bytes bytes);

}  // namespace propane
