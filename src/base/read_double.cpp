#include "base/read_double.h"

#include <clocale>
#include <cstdlib>
#ifdef __APPLE__
#include <xlocale.h>
#endif

namespace propane {

double read_double(const char* text, char** end) {
  static const auto kPlain = newlocale(LC_ALL_MASK, "C", nullptr);
  return strtod_l(text, end, kPlain);
}

}  // namespace propane
