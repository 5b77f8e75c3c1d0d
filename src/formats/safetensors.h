// Hugging Face's tensor file: the length of a JSON header, the header, and the tensors end to end.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/shape.h"

namespace propane::formats {

class Safetensors {
 public:
  struct Tensor {
    std::string dtype;  // As the file spells it: "F32".
    Shape shape;
    Bytes data;
  };

  // Checks every size and offset, and throws an Error that names `source`. Does not copy `file`.
  Safetensors(Bytes file, std::string source);

  [[nodiscard]] const std::map<std::string, Tensor>& tensors() const { return tensors_; }
  // Throws Error unless the tensor is there, has this shape, and is fp32, fp16 or bf16.
  void require(const std::string& name, const Shape& shape) const;
  // Requires it, and widens it to fp32.
  void read(const std::string& name, const Shape& shape, std::span<float> values) const;

 private:
  std::string source_;
  std::map<std::string, Tensor> tensors_;
};

struct TensorToWrite {
  std::string name;
  Shape shape;
  std::span<const float> values;
  float factor = 1;  // Multiplies the values on their way out.
};

// Hands the file to `sink` a piece at a time, in fp32.
void write_safetensors(std::span<const TensorToWrite> tensors,
                       const std::function<void(Bytes)>& sink);

}  // namespace propane::formats
