#include "engine/arrays.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "engine/emu/kernels/boundary.h"
#include "mil/values.h"

namespace propane::engine {
namespace {

// Floats do not go through the emulator's own conversions, which would hide NaN and -0.
template <class T, class Visit>
void for_each_row(const TensorType& type, std::byte* data, const Visit& visit) {
  const int64_t rows = type.shape.rows(), width = type.shape.cols();
  const size_t stride = type.row_bytes();
  for (int64_t r = 0; r < rows; ++r) {
    visit(std::span(reinterpret_cast<T*>(data + r * stride), width), r * width);
  }
}

}  // namespace

std::pair<double, double> integer_range(const TensorType& type) {
  using Kind = mil::ElementType::Kind;
  const mil::ElementType& element = *mil::find_element_type(type.dtype);
  const double count = element.kind == Kind::kBool ? 2 : std::ldexp(1, element.bits);
  const double low = element.kind == Kind::kSigned ? -count / 2 : 0;
  return {low, low + count - 1};
}

void write_floats(const TensorType& type, const float* values, Surface& surface) {
  const Mapping mapping(surface, Access::kWrite);
  if (type.dtype != "fp16") return emu::store_rows(emu::rows_of(type), values, mapping.data());
  for_each_row<uint16_t>(type, mapping.data(), [&](std::span<uint16_t> row, int64_t first) {
    std::ranges::transform(std::span(values + first, row.size()), row.begin(), to_f16);
  });
}

void read_floats(const TensorType& type, Surface& surface, float* values) {
  const Mapping mapping(surface, Access::kRead);
  if (type.dtype == "fp16") {
    for_each_row<uint16_t>(type, mapping.data(), [&](std::span<uint16_t> row, int64_t first) {
      std::ranges::transform(row, values + first, from_f16);
    });
  } else if (type.dtype == "fp32") {
    for_each_row<float>(type, mapping.data(), [&](std::span<float> row, int64_t first) {
      std::ranges::copy(row, values + first);
    });
  } else {
    emu::load_rows(emu::rows_of(type), mapping.data(), values);
  }
}

BoundProgram::BoundProgram(Engine& engine, Program& program, const Arrays& inputs)
    : program_(program) {
  const auto allocate = [&](const Port& port) {
    return owned_.emplace_back(engine.allocate(port.type)).get();
  };
  for (const Port& port : program.inputs()) {
    const auto found = inputs.find(port.name);
    if (found == inputs.end() || std::ssize(found->second) != port.type.shape.elements()) {
      throw Error("the input `{}` needs an array of {}", port.name, port.type.shape.str());
    }
    write_floats(port.type, found->second.data(), *in_.emplace_back(allocate(port)));
  }
  std::ranges::transform(program.outputs(), std::back_inserter(out_), allocate);
}

Arrays BoundProgram::outputs() const {
  Arrays results;
  for (size_t i = 0; i < out_.size(); ++i) {
    const Port& port = program_.outputs()[i];
    std::vector<float>& values = results[port.name];
    values.resize(port.type.shape.elements());
    read_floats(port.type, *out_[i], values.data());
  }
  return results;
}

void BoundProgram::clear_outputs() {
  for (Surface* surface : out_) {
    const Mapping mapping(*surface, Access::kWrite);
    std::fill_n(mapping.data(), surface->size_bytes(), std::byte{0});
  }
}

Arrays run_on_arrays(Engine& engine, Program& program, const Arrays& inputs) {
  BoundProgram bound(engine, program, inputs);
  bound.run();
  return bound.outputs();
}

Arrays run_on_arrays(Engine& engine, std::string_view mil_text, const Arrays& inputs,
                     Bytes weight_file) {
  return run_on_arrays(engine, *engine.compile(mil_text, weight_file), inputs);
}

}  // namespace propane::engine
