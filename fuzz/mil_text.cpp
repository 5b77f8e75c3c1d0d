// Any text is either refused with an Error, or can be printed, checked and costed.
#include <cmath>
#include <cstdint>

#include "base/error.h"
#include "mil/parser.h"
#include "mil/printer.h"
#include "target/check.h"
#include "target/cost.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace propane;
  mil::Program program;
  try {
    program = mil::parse({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  const std::string text = mil::print(program);
  PROPANE_CHECK(mil::print(mil::parse(text)) == text, "formatting twice changes the text");

  const target::Chip& chip = target::chips()[size % target::chips().size()];
  const bool refused = target::first_error(target::check(program, chip)) != nullptr;
  try {
    const double ms = target::predict(program, chip).predicted_ms;
    PROPANE_CHECK(std::isfinite(ms) && ms > 0, "predicted {} ms", ms);
  } catch (const Error& error) {
    PROPANE_CHECK(refused, "it passes the check but has no cost: {}", error.what());
  }
  return 0;
}
