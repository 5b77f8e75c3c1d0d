// A small MIL program written op by op, together with the arrays to run it on.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "engine/arrays.h"
#include "mil/program.h"
#include "mil/values.h"
#include "mil/weight_file.h"

namespace propane::engine {

// It keeps to the forms that have run on hardware: named constants, and ports named in order.
// Each method that defines a variable returns its name.
class Sketch {
 public:
  using Arguments = std::vector<std::pair<std::string, mil::Operand>>;

  std::string input(const Shape& shape, std::vector<float> values, std::string dtype = "fp16");
  // Adds an fp16 constant in the weight file.
  std::string weights(const Shape& shape, const std::vector<float>& values);
  // Adds weights stored as int8, with a scale for each index of the first axis.
  std::string int8_weights(const Shape& shape, const std::vector<int8_t>& codes,
                           const std::vector<float>& scales);
  // Arguments of one name become one variadic argument.
  std::string op(std::string name, const Shape& result, const Arguments& arguments,
                 std::string dtype = "fp16");

  // These add the ops that have many arguments. A convolution is padded to keep its size.
  std::string matmul(const Shape& result, const std::string& x, const std::string& y,
                     bool transpose_x = false, bool transpose_y = false);
  std::string conv(const Shape& result, const std::string& x, const std::string& weight,
                   int64_t padding = 0);
  std::string slice(const Shape& result, const std::string& x, const std::vector<int64_t>& begin);
  std::string reduce(std::string name, const Shape& result, const std::string& x, int64_t axis);

  // The program returns the last variable that was defined.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] Bytes weight_file() const { return weights_.bytes(); }
  [[nodiscard]] const Arrays& inputs() const { return inputs_; }
  // Compiles the program, runs it and unloads it.
  std::vector<float> run(Engine& engine) const;

 private:
  std::string define(mil::Type type, mil::Operation operation);
  std::string constant(const mil::Value& value);
  mil::Value store(std::string dtype, const Shape& shape, Bytes data);
  mil::Value store_halves(const Shape& shape, const std::vector<float>& values);

  mil::Function function_;
  mil::WeightWriter weights_;
  Arrays inputs_;
};

}  // namespace propane::engine
