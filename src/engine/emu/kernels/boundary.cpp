#include "engine/emu/kernels/boundary.h"

#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "engine/emu/kernels/walk.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/emu/kernels/boundary.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "engine/emu/kernels/rounding-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::engine::emu::HWY_NAMESPACE {

// Highway's portable fp16 conversions know nothing of infinity.
inline constexpr bool kConvertsHalves = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

HWY_INLINE Row halves_at(const std::byte* data) {
  return {kernels::Matrix{const_cast<std::byte*>(data), DType::kF16}, 0};
}

HWY_INLINE void admit(const Row& in, float* to, int64_t count) {
  each_vector(count, [&](int64_t i, int64_t n) HWY_ATTR {
    const V v = in.load(i, n);
    Row(to).store(hn::IfThenElse(hn::Eq(v, v), hn::Add(v, hn::Zero(kD)), splat(kInfinity)), i, n);
  });
}

void load_row(Element element, const std::byte* from, float* to, int64_t count) {
  const auto widen = [&](auto zero) {
    std::copy_n(reinterpret_cast<const decltype(zero)*>(from), count, to);
  };
  switch (element) {
    case Element::kF16:
      if (kConvertsHalves) return admit(halves_at(from), to, count);
      std::transform(reinterpret_cast<const uint16_t*>(from),
                     reinterpret_cast<const uint16_t*>(from) + count, to, from_f16);
      return admit(Row(to), to, count);
    case Element::kF32: return admit(Row(reinterpret_cast<const float*>(from)), to, count);
    case Element::kInt8: return widen(int8_t{});
    case Element::kUInt8: return widen(uint8_t{});
    case Element::kInt16: return widen(int16_t{});
    case Element::kUInt16: return widen(uint16_t{});
    case Element::kInt32: return widen(int32_t{});
  }
}

void store_row(Element element, const float* from, std::byte* to, int64_t count) {
  const auto narrow = [&](auto zero) {
    using T = decltype(zero);
    using Limits = std::numeric_limits<T>;
    std::transform(from, from + count, reinterpret_cast<T*>(to), [](double v) {
      return static_cast<T>(std::clamp<double>(v, Limits::lowest(), Limits::max()));
    });
  };
  switch (element) {
    case Element::kF16:
      if (kConvertsHalves) {
        each_vector(count, [&](int64_t i, int64_t n)
                               HWY_ATTR { halves_at(to).store(Row(from).load(i, n), i, n); });
      } else {
        std::transform(from, from + count, reinterpret_cast<uint16_t*>(to), to_f16);
      }
      return;
    case Element::kF32: std::copy_n(from, count, reinterpret_cast<float*>(to)); return;
    case Element::kInt8: return narrow(int8_t{});
    case Element::kUInt8: return narrow(uint8_t{});
    case Element::kInt16: return narrow(int16_t{});
    case Element::kUInt16: return narrow(uint16_t{});
    case Element::kInt32: return narrow(int32_t{});
  }
}

}  // namespace propane::engine::emu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::engine::emu {

HWY_EXPORT(load_row);
HWY_EXPORT(store_row);

Rows rows_of(const TensorType& type) {
  constexpr std::pair<std::string_view, Element> kElements[] = {
      {"fp16", Element::kF16},      {"fp32", Element::kF32},   {"int8", Element::kInt8},
      {"uint8", Element::kUInt8},   {"bool", Element::kUInt8}, {"int16", Element::kInt16},
      {"uint16", Element::kUInt16}, {"int32", Element::kInt32}};
  for (const auto& [name, element] : kElements) {
    if (name == type.dtype)
      return {element, type.shape.rows(), type.shape.cols(), type.row_bytes()};
  }
  throw Error("no surface holds {}; use fp16", type.dtype);
}

void load_rows(const Rows& rows, const std::byte* from, float* to) {
  parallel_for(rows.count, ceil_div(kElementsPerTask, rows.width), [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      HWY_DYNAMIC_DISPATCH(load_row)(rows.element, from + r * rows.stride_bytes,
                                     to + r * rows.width, rows.width);
    }
  });
}

void store_rows(const Rows& rows, const float* from, std::byte* to) {
  parallel_for(rows.count, ceil_div(kElementsPerTask, rows.width), [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      HWY_DYNAMIC_DISPATCH(store_row)(rows.element, from + r * rows.width,
                                      to + r * rows.stride_bytes, rows.width);
    }
  });
}

}  // namespace propane::engine::emu
#endif
