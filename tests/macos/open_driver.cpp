// The program into which `make check-macos` links the driver.
#include <cstdio>
#include <exception>

#include "engine/ane/driver.h"

int main() {
  using namespace propane;
  try {
    engine::make_driver(engine::default_route(), target::find_chip("m1"));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
