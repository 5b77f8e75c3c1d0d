// Hugging Face's tensor file: the length of a JSON header, the header, and the tensors end to end.
#pragma once

#include <map>
#include <span>
#include <string>

#include "base/buffer.h"
#include "base/shape.h"
#include "formats/elements.h"

namespace propane::formats {

using Metadata = std::map<std::string, std::string>;

class Safetensors {
 public:
  struct Tensor {
    std::string dtype;  // It is spelt as in the file: "F32".
    Shape shape;
    Bytes data;
  };

  // Checks every size and offset, and throws an Error that names `source`. Does not copy `file`.
  Safetensors(Bytes file, std::string source);

  [[nodiscard]] const std::map<std::string, Tensor>& tensors() const { return tensors_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  // Throws Error unless the tensor is there, has this shape, and is fp32, fp16 or bf16.
  // NOLINTNEXTLINE(modernize-use-nodiscard): the check alone is of use.
  DType require(const std::string& name, const Shape& shape) const;
  // Checks the tensor as require() does, and widens it to fp32.
  void read(const std::string& name, const Shape& shape, std::span<float> values) const;

 private:
  std::string source_;
  std::map<std::string, Tensor> tensors_;
  Metadata metadata_;
};

// Returns what comes before the data of these tensors, in this order.
std::string safetensors_header(std::span<const std::pair<std::string, Shape>> tensors, DType dtype,
                               const Metadata& metadata = {});

struct TensorToWrite {
  std::string name;
  Shape shape;
  std::span<const float> values;
};

// Writes the tensors in fp32.
void write_safetensors(std::span<const TensorToWrite> tensors, const Sink& sink,
                       const Metadata& metadata = {});

}  // namespace propane::formats
