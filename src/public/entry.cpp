#include "public/entry.h"

#include <new>
#include <string>

#include "base/standard_streams.h"
#include "commands/wording.h"
#include "kernels/simd_limit.h"

namespace propane::entry {
namespace {

thread_local std::string last_message;
thread_local const char* last_error = "";

propane_status keep(propane_status status, const char* function,
                    const std::exception& error) noexcept {
  try {
    last_message =
        fmt::format("{}: {}", function,
                    status == PROPANE_ERROR_MEMORY ? "out of memory" : commands::message_of(error));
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
    return keep(PROPANE_ERROR_INVALID, function, error);
  } catch (const DeviceError& error) {
    return keep(PROPANE_ERROR_DEVICE, function, error);
  } catch (const std::bad_alloc& error) {
    return keep(PROPANE_ERROR_MEMORY, function, error);
  } catch (const std::exception& error) {
    return keep(PROPANE_ERROR_INTERNAL, function, error);
  } catch (...) {
    return keep(PROPANE_ERROR_INTERNAL, function, std::bad_exception());
  }
}

}  // namespace propane::entry

const char* propane_version() { return PROPANE_VERSION; }

const char* propane_last_error() { return propane::entry::last_error; }
