// IOSurface, for surfaces described as one row of bytes.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <mutex>

#include "standin/apple.h"
#include "standin/faults.h"

namespace {

constexpr uint32_t kLockReadOnly = 1;
constexpr int kBadArgument = static_cast<int>(0xe00002c2);
constexpr int kNotLocked = static_cast<int>(0xe00002d9);

IOSurface* object_of(IOSurfaceRef surface) { return reinterpret_cast<IOSurface*>(surface); }

// -1 unless it is there, and a number.
long long property(NSDictionary* properties, NSString* key) {
  id value = [properties objectForKey:key];
  return [value isKindOfClass:[NSNumber class]] ? [value longLongValue] : -1;
}

int count_lock(IOSurface* surface, uint32_t flags, int change) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (flags > kLockReadOnly) return kBadArgument;
  int& holders = flags == kLockReadOnly ? surface->readers : surface->writers;
  if (holders + change < 0) return kNotLocked;
  holders += change;
  const int readable = surface->readers > 0 ? PROT_READ : PROT_NONE;
  return mprotect(surface->hostView, surface->size,
                  surface->writers > 0 ? PROT_READ | PROT_WRITE : readable);
}

}  // namespace

@implementation IOSurface
- (void)dealloc {
  munmap(hostView, size);
  munmap(deviceView, size);
  [super dealloc];
}
@end

IOSurfaceRef IOSurfaceCreate(NSDictionary* properties) {
  if (![properties isKindOfClass:[NSDictionary class]]) return nullptr;
  const long long size = property(properties, @"IOSurfaceAllocSize");
  if (size <= 0 || size > standin::number_setting("MAX_SURFACE_BYTES", size) ||
      property(properties, @"IOSurfaceWidth") != size ||
      property(properties, @"IOSurfaceBytesPerRow") != size ||
      property(properties, @"IOSurfaceHeight") != 1 ||
      property(properties, @"IOSurfaceBytesPerElement") != 1 ||
      property(properties, @"IOSurfacePixelFormat") != 0) {
    return nullptr;
  }
  const int memory = memfd_create("IOSurface", MFD_CLOEXEC);
  if (memory < 0 || ftruncate(memory, size) != 0) std::abort();
  const auto view = [=](int protection) {
    void* address = mmap(nullptr, size, protection, MAP_SHARED, memory, 0);
    if (address == MAP_FAILED) std::abort();
    return static_cast<std::byte*>(address);
  };
  IOSurface* surface = [IOSurface new];
  surface->size = size;
  surface->hostView = view(PROT_NONE);
  surface->deviceView = view(PROT_READ | PROT_WRITE);
  close(memory);
  std::memset(surface->deviceView, 0xFF, size);  // No source promises zeros. These are NaNs.
  return reinterpret_cast<IOSurfaceRef>(surface);
}

int IOSurfaceLock(IOSurfaceRef surface, uint32_t flags, uint32_t*) {
  return count_lock(object_of(surface), flags, 1);
}

int IOSurfaceUnlock(IOSurfaceRef surface, uint32_t flags, uint32_t*) {
  return count_lock(object_of(surface), flags, -1);
}

void* IOSurfaceGetBaseAddress(IOSurfaceRef surface) { return object_of(surface)->hostView; }

size_t IOSurfaceGetAllocSize(IOSurfaceRef surface) { return object_of(surface)->size; }
