// The ops that change a tensor's element type, or unpack compressed weights.
#include <bit>

#include "base/dtype.h"
#include "base/error.h"
#include "engine/emu/ops/call.h"
#include "engine/emu/ops/constants.h"
#include "mil/values.h"

namespace propane::engine::emu {
namespace {

// Ties go away from zero, and what does not fit saturates.
Tensor to_integer(Builder& build, const Tensor& x, std::string_view dtype) {
  const mil::ElementType& element = *mil::find_element_type(dtype);
  const double count = 1 << element.bits;
  const double low = element.kind == mil::ElementType::Kind::kSigned ? -count / 2 : 0;
  const Tensor raised =
      build.binary(Binary::kMax, build.unary(Unary::kRound, x), build.scalar(low));
  return build
      .binary(Binary::kMin, raised, build.scalar(std::min<double>(low + count - 1, kF16Max)))
      .as(std::string(dtype));
}

Results cast(const Call& c) {
  const auto dtype = c.word("dtype", {"fp16", "fp32", "int8", "uint8", "int16", "uint16", "bool"});
  const Tensor x = c.tensor("x");
  const Tensor half = x.dtype == "fp16" ? x : c.build.unary(Unary::kIdentity, x);
  if (dtype.starts_with("fp")) return {half.as(std::string(dtype))};
  if (dtype != "bool") return {to_integer(c.build, half, dtype)};
  return {c.build.binary(Binary::kNotEqual, half, c.build.scalar(0)).as("bool")};
}

// A scale or zero point is one number, or one for each index of `axis`.
Tensor along_axis(const Call& c, std::string_view name, const Tensor& p, const Shape& x) {
  if (p.shape.elements() == 1) return p.reshaped({});
  const int axis = c.axis("axis", x.rank());
  if (p.shape != Shape{x[axis]}) {
    throw Error("`{}` is {}; it needs one element, or one for each of axis {} of {}", name,
                p.shape.str(), axis, x.str());
  }
  return p.reshaped(Shape(std::vector<int64_t>(x.rank(), 1)).with(axis, x[axis]));
}

Results quantize(const Call& c) {
  Builder& build = c.build;
  const auto dtype = c.word("output_dtype", {"int8", "uint8"});
  Tensor x = c.fp16("input");
  const Tensor scale = along_axis(c, "scale", c.fp16("scale"), x.shape);
  if (c.has("zero_point")) {
    const Tensor zero = along_axis(c, "zero_point", c.tensor("zero_point", dtype), x.shape);
    x = build.binary(Binary::kAdd, x, build.binary(Binary::kMul, zero, scale));
  }
  const Tensor reciprocal = build.binary(Binary::kDiv, build.scalar(1), scale);
  return {to_integer(build, build.binary(Binary::kMul, x, reciprocal), dtype)};
}

Results dequantize(const Call& c, std::string_view name) {
  Tensor x = c.tensor(name);
  if (x.dtype != "int8" && x.dtype != "uint8") {
    throw Error("`{}` is {}; it must be int8 or uint8", name, x.dtype);
  }
  if (c.has("zero_point")) {
    const Tensor zero = along_axis(c, "zero_point", c.tensor("zero_point", x.dtype), x.shape);
    x = c.build.binary(Binary::kSub, x, zero);
  }
  return {c.build.binary(Binary::kMul, x, along_axis(c, "scale", c.fp16("scale"), x.shape))};
}

// The tensor has one palette. Before iOS 18 the indices come packed in bytes, with a `shape`.
Results lut_to_dense(const Call& c) {
  const mil::Value &lut = c.value("lut"), &packed = c.value("indices");
  const std::vector<double> palette = read_numbers(lut, c.context.weights);
  const Shape& layout = lut.type.shape;
  if (lut.type.dtype != "fp16" || palette.size() < 2 || !std::has_single_bit(palette.size()) ||
      palette.size() > 256 || layout[layout.rank() > 1 ? -2 : -1] != std::ssize(palette)) {
    throw Error("`lut` is {} {}; only one palette of 2 to 256 fp16 numbers is emulated",
                lut.type.dtype, layout.str());
  }
  std::vector<double> indices = read_numbers(packed, c.context.weights);
  Shape shape = packed.type.shape;
  if (c.has("shape")) {
    shape = Shape(c.integers("shape"));
    check_size(shape);
    const int bits = std::countr_zero(palette.size());
    if (packed.type.dtype != "uint8" ||
        std::ssize(indices) != ceil_div(shape.elements() * bits, 8)) {
      throw Error("`indices` must be the uint8 bytes of {} indices of {} bits", shape.str(), bits);
    }
    const std::vector<uint8_t> bytes(indices.begin(), indices.end());
    indices.resize(shape.elements());
    for (int64_t i = 0; i < std::ssize(indices); ++i) {
      indices[i] = unpack(std::as_bytes(std::span(bytes)), bits, i);
    }
  }
  std::vector<uint16_t> halves;
  for (const double index : indices) {
    const bool within = index >= 0 && index < static_cast<double>(palette.size());
    if (!within) {
      throw Error("`indices` holds {}, which is past the palette", index);
    }
    halves.push_back(to_f16(static_cast<float>(palette[static_cast<size_t>(index)])));
  }
  return {c.build.constant("fp16", shape, std::move(halves))};
}

constexpr OpDefinition kOps[] = {
    {"cast", cast},
    {"constexpr_affine_dequantize", [](const Call& c) { return dequantize(c, "quantized_data"); }},
    {"constexpr_lut_to_dense", lut_to_dense},
    {"dequantize", [](const Call& c) { return dequantize(c, "input"); }},
    {"quantize", quantize},
};

}  // namespace

std::span<const OpDefinition> quantization_ops() { return kOps; }

}  // namespace propane::engine::emu
