// The three kinds of failure. The library throws; the CLI prints and picks the exit status.
#pragma once

#include <fmt/core.h>
// core.h is the lighter header, but from fmt 11 on it may lack fmt::format.
#if FMT_VERSION >= 110000
#include <fmt/format.h>
#endif

#include <stdexcept>
#include <string>
#include <utility>

namespace propane {

// The user can fix an Error. Its message names the file or flag, the cause and the remedy.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// A device refused a program or failed while running one.
class DeviceError : public std::runtime_error {
 public:
  template <class... Args>
  explicit DeviceError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The user is told this of a std::bad_alloc.
inline constexpr const char* kOutOfMemory = "out of memory; use a smaller model, batch or input";

// Throws std::logic_error.
[[noreturn]] void report_bug(const char* file, int line, const std::string& what);

}  // namespace propane

// Reports a broken invariant of our own. It takes a format string and its arguments.
#define PROPANE_BUG(...) ::propane::report_bug(__FILE__, __LINE__, ::fmt::format(__VA_ARGS__))
#define PROPANE_CHECK(condition, ...) \
  ((condition) ? static_cast<void>(0) : PROPANE_BUG(__VA_ARGS__))
