#include "engine/ane/io_surface.h"

#include <algorithm>
#include <cstring>

#include "engine/ane/foundation.h"

namespace propane::engine::ane {
namespace {

constexpr int64_t kPageBytes = 16384;
constexpr int64_t kSmallestBytes = 49152;  // mechramc/Orion saw smaller surfaces fail.

struct Functions {
  using Lock = int(void* surface, uint32_t flags, uint32_t* seed);
  void* (*create)(Id) = find_function<void*(Id)>("IOSurfaceCreate");
  Lock* lock = find_function<Lock>("IOSurfaceLock");
  Lock* unlock = find_function<Lock>("IOSurfaceUnlock");
  void* (*base_address)(void*) = find_function<void*(void*)>("IOSurfaceGetBaseAddress");
  size_t (*allocated_bytes)(void*) = find_function<size_t(void*)>("IOSurfaceGetAllocSize");
  void (*release)(const void*) = find_function<void(const void*)>("CFRelease");
};

const Functions& functions() {
  static const Functions kFunctions;
  return kFunctions;
}

uint32_t lock_flags(Access access) { return access == Access::kRead ? 1 : 0; }  // 1: read only.

// The surface is one row of bytes, so the program decides the layout and IOSurface adds no padding.
void* create(size_t size_bytes) {
  const Pool pool;
  Id size = make_number(static_cast<int64_t>(size_bytes));
  return functions().create(make_dictionary({{"IOSurfaceWidth", size},
                                             {"IOSurfaceHeight", make_number(1)},
                                             {"IOSurfaceBytesPerElement", make_number(1)},
                                             {"IOSurfaceBytesPerRow", size},
                                             {"IOSurfaceAllocSize", size},
                                             {"IOSurfacePixelFormat", make_number(0)}}));
}

}  // namespace

void IoSurface::probe() { functions(); }

size_t IoSurface::capacity_bytes(const TensorType& type) {
  return std::max(round_up(static_cast<int64_t>(type.size_bytes()), kPageBytes), kSmallestBytes);
}

IoSurface::IoSurface(TensorType type)
    : type_(std::move(type)), handle_(create(capacity_bytes(type_)), functions().release) {
  const size_t capacity = capacity_bytes(type_);
  if (!handle_ || functions().allocated_bytes(handle()) < capacity) {
    throw DeviceError("the system refused an IOSurface of {} bytes; use a smaller batch or model",
                      capacity);
  }
  std::memset(IoSurface::lock(Access::kWrite), 0, capacity);  // The engine reads padding too.
  IoSurface::unlock(Access::kWrite);
}

void IoSurface::require_unlocked() const {
  if (locks_ != 0) throw DeviceError("a surface of {} is still mapped", type_.shape.str());
  if (unlock_status_ != 0) {
    throw DeviceError("IOSurfaceUnlock failed with {:#x}", static_cast<uint32_t>(unlock_status_));
  }
}

std::byte* IoSurface::lock(Access access) {
  if (const int status = functions().lock(handle(), lock_flags(access), nullptr); status != 0) {
    throw DeviceError("IOSurfaceLock failed with {:#x}", static_cast<uint32_t>(status));
  }
  ++locks_;
  void* address = functions().base_address(handle());
  if (address == nullptr) {
    IoSurface::unlock(access);
    throw DeviceError("an IOSurface has no address");
  }
  return static_cast<std::byte*>(address);
}

void IoSurface::unlock(Access access) noexcept {
  // A failure cannot be thrown from here, so it stops the next program that is given the surface.
  if (const int status = functions().unlock(handle(), lock_flags(access), nullptr); status != 0) {
    unlock_status_ = status;
  }
  --locks_;
}

}  // namespace propane::engine::ane
