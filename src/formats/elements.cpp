#include "formats/elements.h"

#include <cmath>
#include <vector>

#include "base/refusal.h"

namespace propane::formats {

void widen(const std::byte* data, DType dtype, std::span<float> values, int64_t stride) {
  if (values.empty()) return;
  const size_t step = stride * size_of(dtype);
  const auto bits_at = [&](size_t i) { return load<uint16_t>({data + i * step, 2}, 0); };
  if (dtype == DType::kF16) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = from_f16(bits_at(i));
  } else if (dtype == DType::kBF16) {
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = std::bit_cast<float>(uint32_t{bits_at(i)} << 16);  // This inlines from_bf16.
    }
  } else if (stride == 1) {
    std::memcpy(values.data(), data, values.size_bytes());
  } else {
    for (size_t i = 0; i < values.size(); ++i) values[i] = load<float>({data + i * step, 4}, 0);
  }
}

void narrow(std::span<const float> values, DType dtype, std::string_view tensor, const Sink& sink) {
  if (dtype == DType::kF32) return sink(std::as_bytes(values));
  const bool half = dtype == DType::kF16;
  const uint16_t infinity = half ? 0x7C00 : 0x7F80;
  std::vector<uint16_t> bits(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    bits[i] = half ? to_f16(values[i]) : to_bf16(values[i]);
    if ((bits[i] & 0x7FFF) == infinity && std::isfinite(values[i])) {
      throw Refusal(
          fmt::format("{}: holds {}, which is too large for {}", tensor, values[i], name_of(dtype)),
          {{Setting::kDtype, "f32"}});
    }
  }
  sink(std::as_bytes(std::span(bits)));
}

}  // namespace propane::formats
