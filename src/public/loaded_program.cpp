#include "public/loaded_program.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "base/error.h"
#include "engine/arrays.h"
#include "mil/values.h"

namespace propane::entry {
namespace {

size_t find_port(const std::vector<engine::Port>& ports, std::string_view name,
                 std::string_view side) {
  const auto found = std::ranges::find(ports, name, &engine::Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::string names;
  for (const engine::Port& port : ports) names += (names.empty() ? "" : ", ") + port.name;
  throw Error("the program has no {0} {1}; its {0}s are: {2}", side, mil::quote(name),
              ports.empty() ? "none" : names);
}

void check_size(const engine::Port& port, size_t needed, size_t given, std::string_view unit) {
  if (given == needed) return;
  throw Error("`{}` is {} {}, which is {} {}, not {}; give the whole array, with no padding",
              port.name, port.type.dtype, port.type.shape.str(), needed, unit, given);
}

void check_integers(const engine::Port& port, std::span<const float> values) {
  if (port.type.dtype.starts_with("fp")) return;
  const auto [low, high] = engine::integer_range(port.type);
  for (const double value : values) {
    if (value == std::trunc(value) && value >= low && value <= high) continue;
    throw Error("`{}` is {}, and cannot hold {}; give whole numbers from {} to {}", port.name,
                port.type.dtype, value, low, high);
  }
}

void copy_rows(const engine::TensorType& type, const std::byte* from, size_t from_stride,
               std::byte* to, size_t to_stride) {
  const size_t width = std::min(from_stride, to_stride);
  for (int64_t row = 0, rows = type.shape.rows(); row < rows; ++row) {
    std::copy_n(from + row * from_stride, width, to + row * to_stride);
  }
}

size_t dense_row_bytes(const engine::TensorType& type) {
  return type.shape.cols() * type.element_bytes();
}

}  // namespace

LoadedProgram::LoadedProgram(std::shared_ptr<engine::Engine> engine, std::string_view mil_text,
                             Bytes weights)
    : engine_(std::move(engine)),
      program_(engine_->compile(mil_text, weights)),
      in_(bind(program_->inputs())),
      out_(bind(program_->outputs())),
      written_(in_.ports.size()) {}

LoadedProgram::Side LoadedProgram::bind(const std::vector<engine::Port>& ports) {
  Side side;
  for (const auto& [name, type] : ports) {
    side.surfaces.push_back(owned_.emplace_back(engine_->allocate(type)).get());
    const auto elements = static_cast<size_t>(type.shape.elements());
    side.ports.push_back({.name = name.c_str(),
                          .dtype = type.dtype.c_str(),
                          .shape = type.shape.dims().data(),
                          .rank = type.shape.dims().size(),
                          .elements = elements,
                          .size_bytes = elements * type.element_bytes()});
  }
  return side;
}

void LoadedProgram::write(std::string_view input, Bytes data) {
  const size_t i = find_port(program_->inputs(), input, "input");
  const engine::Port& port = program_->inputs()[i];
  check_size(port, in_.ports[i].size_bytes, data.size(), "bytes");
  const engine::Mapping mapping(*in_.surfaces[i], engine::Access::kWrite);
  copy_rows(port.type, data.data(), dense_row_bytes(port.type), mapping.data(),
            port.type.row_bytes());
  written_[i] = true;
}

void LoadedProgram::write(std::string_view input, std::span<const float> values) {
  const size_t i = find_port(program_->inputs(), input, "input");
  const engine::Port& port = program_->inputs()[i];
  check_size(port, in_.ports[i].elements, values.size(), "values");
  check_integers(port, values);
  engine::write_floats(port.type, values.data(), *in_.surfaces[i]);
  written_[i] = true;
}

void LoadedProgram::evaluate() {
  for (size_t i = 0; i < written_.size(); ++i) {
    if (!written_[i]) throw Error("the input `{}` has no value; write it first", in_.ports[i].name);
  }
  has_results_ = false;
  program_->run(in_.surfaces, out_.surfaces);
  has_results_ = true;
}

size_t LoadedProgram::find_result(std::string_view output) const {
  const size_t i = find_port(program_->outputs(), output, "output");
  if (!has_results_) throw Error("`{}` has no value; evaluate the program first", output);
  return i;
}

void LoadedProgram::read(std::string_view output, std::span<std::byte> data) {
  const size_t i = find_result(output);
  const engine::Port& port = program_->outputs()[i];
  check_size(port, out_.ports[i].size_bytes, data.size(), "bytes");
  const engine::Mapping mapping(*out_.surfaces[i], engine::Access::kRead);
  copy_rows(port.type, mapping.data(), port.type.row_bytes(), data.data(),
            dense_row_bytes(port.type));
}

void LoadedProgram::read(std::string_view output, std::span<float> values) {
  const size_t i = find_result(output);
  const engine::Port& port = program_->outputs()[i];
  check_size(port, out_.ports[i].elements, values.size(), "values");
  engine::read_floats(port.type, *out_.surfaces[i], values.data());
}

}  // namespace propane::entry
