// The weight files of propane/engine.h.
#include <algorithm>
#include <cmath>
#include <memory>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "mil/values.h"
#include "mil/weight_file.h"
#include "propane/engine.h"
#include "public/entry.h"

struct propane_weights : propane::mil::WeightWriter {};

namespace propane::entry {
namespace {

// Call this before any product of the two, which might wrap around.
void check_extent(size_t count, size_t size, size_t element_bytes) {
  if (count == 0 || size == 0) throw Error("the array is empty; give at least one element");
  if (count > usable_memory_bytes() / element_bytes / size) {
    throw Error("the array would be larger than this machine's memory; check its size");
  }
}

uint64_t add_blob(propane_weights& weights, std::string_view dtype, const void* data, size_t size) {
  const mil::ElementType* element = mil::find_element_type(dtype);
  if (element == nullptr || element->blob_code == 0) {
    throw Error("no weight file holds {}; use a type such as fp16 or int8", mil::quote(dtype));
  }
  check_extent(size, 1, 1);
  if (size * 8 % element->bits != 0) {
    throw Error("{} bytes are not a whole number of {}; give the size in bytes", size, dtype);
  }
  return weights.add(dtype, {static_cast<const std::byte*>(data), size});
}

std::vector<uint16_t> to_halves(const float* values, size_t rows, size_t cols, bool transpose) {
  check_extent(rows, cols, sizeof(float));
  std::vector<uint16_t> halves(rows * cols);
  for (size_t r = 0; r < rows; ++r) {
    for (size_t c = 0; c < cols; ++c) {
      halves[transpose ? c * rows + r : r * cols + c] = to_f16(values[r * cols + c]);
    }
  }
  return halves;
}

// Returns the scale. It is rounded first, so that each weight is within half of it.
uint16_t quantize_row(std::span<const float> row, int8_t* rounded) {
  float largest = 0;
  for (const float weight : row) {
    if (std::isnan(weight) || std::abs(weight) > kF16Max) {
      throw Error("a weight is {}; give numbers that fp16 can hold", weight);
    }
    largest = std::max(largest, std::abs(weight));
  }
  uint16_t bits = to_f16(largest / 127);
  if (largest >= 127.5 * from_f16(bits)) ++bits;  // It was 0, or a coarse subnormal.
  const float scale = from_f16(bits);
  std::ranges::transform(row, rounded, [&](float weight) {
    return static_cast<int8_t>(std::round(double{weight} / scale));
  });
  return bits;
}

}  // namespace
}  // namespace propane::entry

using namespace propane::entry;

propane_status propane_weights_new(propane_weights** weights) {
  return make_handle(__func__, weights, [] { return std::make_unique<propane_weights>(); });
}

propane_status propane_weights_add(propane_weights* weights, const char* dtype, const void* data,
                                   size_t size_bytes, uint64_t* offset) {
  return guard(__func__, [&] {
    required(offset, "offset");
    *offset = add_blob(*required(weights, "weights"), required(dtype, "dtype"),
                       required(data, "data"), size_bytes);
  });
}

propane_status propane_weights_add_fp16(propane_weights* weights, const float* values, size_t rows,
                                        size_t cols, bool transpose, uint64_t* offset) {
  return guard(__func__, [&] {
    required(offset, "offset");
    const std::vector<uint16_t> halves =
        to_halves(required(values, "values"), rows, cols, transpose);
    *offset = required(weights, "weights")->add("fp16", std::as_bytes(std::span(halves)));
  });
}

propane_status propane_weights_add_quantized(propane_weights* weights, const float* values,
                                             size_t rows, size_t cols, uint64_t* offset,
                                             uint64_t* scales_offset) {
  return guard(__func__, [&] {
    required(weights, "weights");
    required(values, "values");
    required(offset, "offset");
    required(scales_offset, "scales_offset");
    check_extent(rows, cols, sizeof(float));
    std::vector<int8_t> rounded(rows * cols);
    std::vector<uint16_t> scales(rows);
    for (size_t r = 0; r < rows; ++r) {
      scales[r] = quantize_row({values + r * cols, cols}, &rounded[r * cols]);
    }
    *offset = weights->add("int8", std::as_bytes(std::span(rounded)));
    *scales_offset = weights->add("fp16", std::as_bytes(std::span(scales)));
  });
}

const void* propane_weights_data(const propane_weights* weights) {
  return weights != nullptr ? weights->bytes().data() : nullptr;
}

size_t propane_weights_size(const propane_weights* weights) {
  return weights != nullptr ? weights->bytes().size() : 0;
}

void propane_weights_free(propane_weights* weights) { delete weights; }
