#include "public/entry.h"

#include <new>
#include <string>

#include "base/standard_streams.h"
#include "kernels/simd_limit.h"

namespace propane::entry {
namespace {

thread_local std::string last_message;
thread_local const char* last_error = "";

propane_status keep(propane_status status, const char* function, const char* cause) noexcept {
  try {
    last_message = fmt::format("{}: {}", function, cause);
    last_error = last_message.c_str();
  } catch (...) {
    last_error = "out of memory";
  }
  return status;
}

}  // namespace

void prepare_process() {
  [[maybe_unused]] static const bool kDone =
      (reserve_standard_streams(), kernels::apply_simd_limit(), true);
}

propane_status report_failure(const char* function) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return keep(PROPANE_ERROR_INVALID, function, error.what());
  } catch (const DeviceError& error) {
    return keep(PROPANE_ERROR_DEVICE, function, error.what());
  } catch (const std::bad_alloc&) {
    return keep(PROPANE_ERROR_MEMORY, function, "out of memory");
  } catch (const std::exception& error) {
    return keep(PROPANE_ERROR_INTERNAL, function, error.what());
  } catch (...) {
    return keep(PROPANE_ERROR_INTERNAL, function, "an exception of an unknown type");
  }
}

}  // namespace propane::entry

const char* propane_version() { return PROPANE_VERSION; }

const char* propane_last_error() { return propane::entry::last_error; }
