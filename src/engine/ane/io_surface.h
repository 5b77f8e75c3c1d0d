// A tensor in an IOSurface: memory that the host and the engine both use in place.
#pragma once

#include <atomic>
#include <memory>

#include "engine/ane/objc.h"
#include "engine/engine.h"

namespace propane::engine::ane {

class IoSurface : public Surface {
 public:
  // Throws Error unless the system has all that this class calls.
  static void probe();
  // Returns a tensor's allocation: whole pages, and never less than any source has needed.
  static size_t capacity_bytes(const TensorType& type);

  explicit IoSurface(TensorType type);  // Throws DeviceError.

  [[nodiscard]] size_t size_bytes() const override { return type_.size_bytes(); }
  [[nodiscard]] const TensorType& type() const { return type_; }
  [[nodiscard]] void* handle() const { return handle_.get(); }  // It is an IOSurfaceRef.
  // Throws DeviceError unless the host has unlocked the surface.
  void require_unlocked() const;

 private:
  std::byte* lock(Access access) override;
  void unlock(Access access) noexcept override;

  TensorType type_;
  std::unique_ptr<void, void (*)(const void*)> handle_;
  std::atomic<int> locks_ = 0;
  std::atomic<int> unlock_status_ = 0;
};

}  // namespace propane::engine::ane
