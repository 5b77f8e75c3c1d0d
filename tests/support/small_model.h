// A model that trains in a millisecond or so.
#pragma once

#include "model/config.h"

namespace propane::test {

inline model::Config small_config() {
  return {.vocab_size = 256,
          .dim = 24,
          .hidden = 40,
          .layers = 2,
          .heads = 4,
          .kv_heads = 2,
          .head_dim = 6};
}

}  // namespace propane::test
