// Working memory for a kernel, which grows to its largest use and is then never allocated again.
#pragma once

#include <cstddef>

#include "base/buffer.h"
#include "base/parallel.h"
#include "base/shape.h"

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

  struct Shares {
    float* base;
    int64_t stride;
    [[nodiscard]] float* mine() const { return base + worker_index() * stride; }
  };
  // Call it before parallel_for. Any worker may get any range, so all must have their memory.
  Shares for_each_worker(int64_t count) {
    const int64_t stride = round_up(count, 1024);
    return {get(stride * thread_count()), stride};
  }

 private:
  Buffer buffer_;
};

}  // namespace propane::kernels
