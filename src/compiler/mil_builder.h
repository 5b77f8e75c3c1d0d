// The one emitter of MIL: rank-4 fp16 tensors, in forms that have been seen to run.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "mil/program.h"

namespace propane::compiler {

struct ProgramFiles {
  std::string text;
  std::vector<std::byte> weights;  // Empty if the text needs no weight file.
  bool operator==(const ProgramFiles&) const = default;
};

class MilBuilder;

struct Tensor {
  MilBuilder* builder = nullptr;
  int id = -1;
  [[nodiscard]] Shape shape() const;
};

// Asking twice for the same thing gives the same tensor.
class MilBuilder {
 public:
  struct Argument {
    std::string name;
    std::vector<Tensor> operands;
    bool variadic = false;
  };

  // Inputs are named i00, i01, ... and outputs o00, o01, ...: the engine binds them in name order.
  Tensor input(const Shape& shape);
  Tensor literal(const mil::Value& value);
  Tensor table(const Shape& shape, std::span<const float> values);
  Tensor add(const std::string& op, const Shape& shape, std::vector<Argument> arguments);

  [[nodiscard]] const Shape& shape(Tensor t) const { return nodes_[t.id].type.shape; }
  // What `t` was made from if `op` made it, else null.
  [[nodiscard]] const Tensor* source(Tensor t, std::string_view op) const;

  // Leaves out what the outputs do not need, inputs too: a dead op can fail the engine's compiler.
  ProgramFiles finish(std::vector<Tensor> outputs);
  // After finish.
  [[nodiscard]] bool was_used(Tensor t) const { return live_[t.id]; }

 private:
  struct Node {
    std::string op;  // Empty for an input.
    mil::Type type;
    std::vector<Argument> arguments;
    mil::Value value;
    std::vector<uint16_t> blob;
  };
  Tensor intern(const std::string& key, Node node);

  std::vector<Node> nodes_;
  std::map<std::string, int> known_;
  std::vector<bool> live_;
};

// These broadcast axes of size 1.
Tensor binary(const std::string& op, Tensor x, Tensor y);
Tensor binary(const std::string& op, Tensor x, float y);
inline Tensor operator+(Tensor x, Tensor y) { return binary("add", x, y); }
inline Tensor operator+(Tensor x, float y) { return binary("add", x, y); }
inline Tensor operator-(Tensor x, Tensor y) { return binary("sub", x, y); }
inline Tensor operator*(Tensor x, Tensor y) { return binary("mul", x, y); }
inline Tensor operator*(Tensor x, float y) { return y == 1 ? x : binary("mul", x, y); }
inline Tensor operator/(Tensor x, Tensor y) { return binary("real_div", x, y); }

Tensor unary(const std::string& op, Tensor x);
Tensor reduce(const std::string& op, Tensor x, int axis);  // Keeps the axis.
Tensor softmax(Tensor x);                                  // Of the last axis.
Tensor reshape(Tensor x, const Shape& shape);
Tensor transpose(Tensor x);  // The last two axes.
Tensor slice(Tensor x, const std::vector<int64_t>& begin, const Shape& size);
Tensor slice(Tensor x, int axis, int64_t begin, int64_t size);
Tensor concat(int axis, const std::vector<Tensor>& parts);
Tensor matmul(Tensor x, bool transpose_x, Tensor y, bool transpose_y);

}  // namespace propane::compiler
