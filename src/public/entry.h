// What every call into the library goes through.
#pragma once

#include <string_view>

#include "base/error.h"
#include "propane/engine.h"

namespace propane::entry {

// Reads the environment as the program does, once. Throws Error.
void prepare_process();

// Call this in a catch block. It keeps the exception's message for propane_last_error.
propane_status report_failure(const char* function) noexcept;

template <class Work>
propane_status guard(const char* function, const Work& work) noexcept {
  try {
    prepare_process();
    work();
    return PROPANE_OK;
  } catch (...) {
    return report_failure(function);
  }
}

template <class T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) throw Error("`{}` is NULL", name);
  return pointer;
}

// Wraps a call that makes a handle. `make` returns it as a unique_ptr.
template <class Handle, class Make>
propane_status make_handle(const char* function, Handle** handle, const Make& make) noexcept {
  if (handle != nullptr) *handle = nullptr;
  return guard(function, [&] {
    if (handle == nullptr) throw Error("the place for the new handle is NULL");
    *handle = make().release();
  });
}

}  // namespace propane::entry
