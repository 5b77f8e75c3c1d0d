#include "base/cache_folder.h"

#include <cstdlib>

namespace propane {
namespace {

std::filesystem::path folder_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

}  // namespace

std::filesystem::path cache_folder(std::string_view name) {
  std::filesystem::path caches = folder_in("XDG_CACHE_HOME");
  if (caches.empty()) {
    if (folder_in("HOME").empty()) return {};
#ifdef __APPLE__
    caches = folder_in("HOME") / "Library" / "Caches";
#else
    caches = folder_in("HOME") / ".cache";
#endif
  }
  return caches / "propane" / name;
}

}  // namespace propane
