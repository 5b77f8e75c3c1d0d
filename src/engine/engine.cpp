#include "engine/engine.h"

#include "base/error.h"
#include "mil/values.h"
#include "target/chip.h"

namespace propane::engine {

size_t TensorType::element_bytes() const {
  const mil::ElementType* element = mil::find_element_type(dtype);
  if (element != nullptr && element->kind == mil::ElementType::Kind::kBool) return 1;
  if (element == nullptr || element->bits < 8) throw DeviceError("no surface holds {}", dtype);
  return element->bits / 8;
}

size_t TensorType::row_bytes() const {
  return round_up(shape.cols() * static_cast<int64_t>(element_bytes()), target::kRowAlignmentBytes);
}

}  // namespace propane::engine
