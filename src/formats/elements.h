// Floats as files hold them: little-endian, and at any alignment.
#pragma once

#include <bit>
#include <cstddef>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "base/buffer.h"
#include "base/dtype.h"

namespace propane::formats {

static_assert(std::endian::native == std::endian::little);

// Takes a file a piece at a time.
using Sink = std::function<void(Bytes)>;

template <class T>
T load(Bytes bytes, size_t offset) {
  T value{};
  std::memcpy(&value, bytes.subspan(offset, sizeof(T)).data(), sizeof(T));
  return value;
}

template <class T>
void append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

// Reads every `stride`th element of `data`.
void widen(const std::byte* data, DType dtype, std::span<float> values, int64_t stride = 1);

// Throws an Error that names the tensor if a finite value is too large for `dtype`.
void narrow(std::span<const float> values, DType dtype, std::string_view tensor, const Sink& sink);

}  // namespace propane::formats
