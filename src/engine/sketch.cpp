#include "engine/sketch.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "mil/printer.h"

namespace propane::engine {

using mil::bool_value;
using mil::int32_vector;

std::string Sketch::define(mil::Type type, mil::Operation operation) {
  std::string name = fmt::format("v{:02}", function_.operations.size());
  operation.results = {{std::move(type), name}};
  operation.attributes.insert(operation.attributes.begin(), {"name", mil::string_value(name)});
  function_.operations.push_back(std::move(operation));
  function_.outputs = {name};
  return name;
}

std::string Sketch::constant(const mil::Value& value) {
  return define(value.type, {.op = "const", .attributes = {{"val", value}}});
}

std::string Sketch::input(const Shape& shape, std::vector<float> values, std::string dtype) {
  std::string name = fmt::format("i{:02}", inputs_.size());
  function_.inputs.push_back({mil::tensor_type(std::move(dtype), shape), name});
  inputs_[name] = std::move(values);
  return name;
}

mil::Value Sketch::store(std::string dtype, const Shape& shape, Bytes data) {
  const uint64_t offset = weights_.add(dtype, data);
  return {mil::tensor_type(std::move(dtype), shape),
          mil::BlobRef{std::string(mil::kWeightPath), offset}};
}

mil::Value Sketch::store_halves(const Shape& shape, const std::vector<float>& values) {
  std::vector<uint16_t> halves(values.size());
  std::ranges::transform(values, halves.begin(), to_f16);
  return store("fp16", shape, std::as_bytes(std::span(halves)));
}

std::string Sketch::weights(const Shape& shape, const std::vector<float>& values) {
  return constant(store_halves(shape, values));
}

std::string Sketch::int8_weights(const Shape& shape, const std::vector<int8_t>& codes,
                                 const std::vector<float>& scales) {
  return define(
      mil::tensor_type("fp16", shape),
      {.op = "constexpr_affine_dequantize",
       .attributes = {{"axis", mil::scalar_value("int32", 0)},
                      {"quantized_data", store("int8", shape, std::as_bytes(std::span(codes)))},
                      {"scale", store_halves({shape[0]}, scales)},
                      {"zero_point", mil::scalar_value("int8", 0)}}});
}

std::string Sketch::op(std::string name, const Shape& result, const Arguments& arguments,
                       std::string dtype) {
  mil::Operation operation{.op = std::move(name)};
  for (const auto& [key, operand] : arguments) {
    if (operation.arguments.empty() || operation.arguments.back().name != key) {
      operation.arguments.push_back({.name = key, .variadic = key == "values"});
    }
    const auto* value = std::get_if<mil::Value>(&operand);
    operation.arguments.back().operands.push_back(value != nullptr ? constant(*value) : operand);
  }
  std::ranges::sort(operation.arguments, {}, &mil::Argument::name);
  return define(mil::tensor_type(std::move(dtype), result), std::move(operation));
}

std::string Sketch::matmul(const Shape& result, const std::string& x, const std::string& y,
                           bool transpose_x, bool transpose_y) {
  return op("matmul", result,
            {{"x", x},
             {"y", y},
             {"transpose_x", bool_value(transpose_x)},
             {"transpose_y", bool_value(transpose_y)}});
}

std::string Sketch::conv(const Shape& result, const std::string& x, const std::string& weight,
                         int64_t padding) {
  return op("conv", result,
            {{"x", x},
             {"weight", weight},
             {"dilations", int32_vector({1, 1})},
             {"groups", mil::scalar_value("int32", 1)},
             {"pad", int32_vector({padding, padding, padding, padding})},
             {"pad_type", mil::string_value(padding == 0 ? "valid" : "custom")},
             {"strides", int32_vector({1, 1})}});
}

std::string Sketch::slice(const Shape& result, const std::string& x,
                          const std::vector<int64_t>& begin) {
  return op("slice_by_size", result,
            {{"x", x}, {"begin", int32_vector(begin)}, {"size", int32_vector(result.dims())}});
}

std::string Sketch::reduce(std::string name, const Shape& result, const std::string& x,
                           int64_t axis) {
  return op(std::move(name), result,
            {{"x", x}, {"axes", int32_vector({axis})}, {"keep_dims", bool_value(true)}});
}

std::string Sketch::text() const {
  return mil::print(mil::Program{.attributes = {mil::build_info()}, .functions = {function_}});
}

std::vector<float> Sketch::run(Engine& engine) const {
  return run_on_arrays(engine, text(), inputs_, weight_file()).at(function_.outputs.at(0));
}

}  // namespace propane::engine
