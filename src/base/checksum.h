// XXH3 with 64 bits and a seed of 0. It detects damage and mix-ups, not forgery.
#pragma once

#include <memory>
#include <string>

#include "base/buffer.h"

struct XXH3_state_s;

namespace propane {

class Checksum {
 public:
  Checksum();
  Checksum& add(Bytes bytes);
  [[nodiscard]] uint64_t value() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

// "1115394 bytes, checksum 0123456789abcdef"
std::string fingerprint(Bytes bytes);

}  // namespace propane
