#include "base/error.h"

#include <string_view>

namespace propane {

void report_bug(const char* file, int line, const std::string& what) {
  const std::string_view path = file;
  throw std::logic_error(fmt::format("{} ({}:{}); this is a bug in propane, please report it", what,
                                     path.substr(path.rfind('/') + 1), line));
}

}  // namespace propane
