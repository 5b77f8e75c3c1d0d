// Working memory for a kernel, which grows to its largest use and is then never allocated again.
#pragma once

#include <cstddef>

#include "base/buffer.h"

namespace propane::kernels {

// Make it thread_local: the host and an emulated engine may run kernels at the same time.
class Scratch {
 public:
  // The contents do not survive a call that asks for more.
  template <class T = float>
  T* get(size_t count) {
    if (buffer_.size() < count * sizeof(T)) buffer_ = Buffer(count * sizeof(T));
    return buffer_.as<T>().data();
  }

 private:
  Buffer buffer_;
};

}  // namespace propane::kernels
