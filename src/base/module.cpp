#include "base/module.h"

#include <dlfcn.h>

#include <cstdlib>

#ifdef __linux__
#include <sys/auxv.h>
#endif

#include "base/error.h"

namespace propane {
namespace {

namespace fs = std::filesystem;

Dl_info image_at(const void* address) {
  Dl_info image{};
  dladdr(address, &image);
  return image;
}

// The program or the library that this code is part of.
fs::path own_file() {
  const Dl_info image = image_at(reinterpret_cast<const void*>(&own_file));
#ifdef __linux__
  // For the program itself, dladdr gives only the name that it was started by.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (image.dli_fbase == image_at(reinterpret_cast<const void*>(getauxval(AT_PHDR))).dli_fbase)
    return "/proc/self/exe";
#endif
  return image.dli_fname;
}

}  // namespace

fs::path find_module(const char* file, const char* variable) {
  if (const char* given = std::getenv(variable); given != nullptr && *given != '\0') return given;
  const fs::path folder = weakly_canonical(own_file()).parent_path();
  // A build has its library in lib/, and its modules in bin/.
  for (const fs::path& near : {folder, folder.parent_path() / "bin"}) {
    if (exists(near / file)) return near / file;
  }
  return folder.parent_path() / "lib/propane" / file;
}

const void* load_module(const fs::path& path, const char* symbol, bool shares_symbols) {
  void* library =
      dlopen(absolute(path).c_str(), RTLD_NOW | (shares_symbols ? RTLD_GLOBAL : RTLD_LOCAL));
  const void* found = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (found == nullptr) throw Error("{}", dlerror());
  return found;
}

}  // namespace propane
