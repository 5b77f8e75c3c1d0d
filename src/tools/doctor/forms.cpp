#include "tools/doctor/forms.h"

#include <cmath>
#include <functional>

#include "base/error.h"
#include "target/chip.h"

namespace propane::tools {
namespace {

using namespace compiler;
using Tensors = std::vector<Tensor>;

// Sizes differ from axis to axis, so that a mix-up of axes shows.
const Shape kChannels{1, 48, 1, 64};
const Shape kHeads{1, 3, 16, 64};

class Catalogue {
 public:
  void add_many(std::string name, const std::vector<Shape>& shapes,
                const std::function<Tensors(const Tensors&)>& body) {
    MilBuilder builder;
    Tensors in;
    for (const Shape& shape : shapes) in.push_back(builder.input(shape));
    forms.push_back({std::move(name), builder.finish(body(in))});
  }
  void add(std::string name, const Shape& x, const std::function<Tensor(Tensor)>& body) {
    add_many(std::move(name), {x}, [&](const Tensors& in) { return Tensors{body(in[0])}; });
  }
  void add(std::string name, const Shape& x, const Shape& y,
           const std::function<Tensor(Tensor, Tensor)>& body) {
    add_many(std::move(name), {x, y},
             [&](const Tensors& in) { return Tensors{body(in[0], in[1])}; });
  }

  std::vector<Form> forms;
};

// The result is at least 0.5, to serve as a divisor or the base of a power.
Tensor positive(Tensor x) { return x * x + 0.5F; }

Tensor table(Tensor beside, const Shape& shape, float step) {
  std::vector<float> values(shape.elements());
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(step * static_cast<float>(i));
  return beside.builder->table(shape, values);
}

void add_ports(Catalogue& all) {
  all.add("padded rows", {1, 6, 5, 7}, [](Tensor x) { return x + 1; });
  all.add("one element a row", {1, 48, 1, 1}, [](Tensor x) { return x + 1; });
  all.add("BLOBFILE constants", kHeads,
          [](Tensor x) { return x * table(x, kHeads.with(1, 1), 0.1F) + table(x, kHeads, 0.7F); });
  std::vector<Shape> shapes(target::kMaxPorts);
  // Some are of one size, where a swap would be silent.
  for (int i = 0; i < target::kMaxPorts; ++i) shapes[i] = kChannels.with(1, 8 + 8 * (i % 5));
  all.add_many(fmt::format("{} inputs and outputs", shapes.size()), shapes, [](Tensors in) {
    for (size_t i = 0; i < in.size(); ++i) in[i] = in[i] * static_cast<float>(i + 2);
    return Tensors(in.rbegin(), in.rend());
  });
  all.add_many("an output that is used again", {kChannels}, [](const Tensors& in) {
    const Tensor tap = in[0] + 1;
    return Tensors{tap, tap * tap};
  });
}

void add_layouts(Catalogue& all) {
  all.add("reshape of channels", kChannels, [](Tensor x) { return reshape(x, kHeads) + 1; });
  all.add("reshape of the width", kHeads, [](Tensor x) { return reshape(x, {1, 6, 32, 16}) + 1; });
  all.add("transpose", kHeads, [](Tensor x) { return transpose(x); });
  for (const int axis : {1, 2}) {
    all.add(fmt::format("slice_by_size, axis {}", axis), kHeads,
            [&](Tensor x) { return slice(x, axis, 1, 2); });
    all.add(fmt::format("concat, axis {}", axis), kHeads, kHeads.with(axis, 5),
            [&](Tensor x, Tensor y) { return concat(axis, {x, y}); });
  }
  all.add("slice_by_size of the width (packed inputs)", {1, 48, 1, 192}, [](Tensor x) {
    return slice(x, {0, 8, 0, 0}, {1, 32, 1, 64}) - slice(x, {0, 0, 0, 128}, {1, 32, 1, 64});
  });
}

void add_matmuls(Catalogue& all) {
  constexpr int64_t kM = 32, kK = 96, kN = 64;
  for (const int64_t heads : {1, 3}) {
    for (const std::string_view flags : {"FF", "FT", "TF"}) {
      const bool flip_x = flags[0] == 'T', flip_y = flags[1] == 'T';
      all.add(fmt::format("matmul {}{}", flags, heads > 1 ? ", with heads" : ""),
              flip_x ? Shape{1, heads, kK, kM} : Shape{1, heads, kM, kK},
              flip_y ? Shape{1, heads, kN, kK} : Shape{1, heads, kK, kN},
              [&](Tensor x, Tensor y) { return matmul(x, flip_x, y, flip_y); });
    }
  }
}

void add_arithmetic(Catalogue& all) {
  for (const std::string op : {"add", "sub", "mul", "real_div", "maximum", "minimum"}) {
    const auto apply = [&](Tensor x, Tensor y) {
      return binary(op, x, op == "real_div" ? positive(y) : y);
    };
    all.add(op, kHeads, kHeads, apply);
    all.add(op + " with a scalar", kHeads, [&](Tensor x) { return binary(op, x, 0.75F); });
    // Each way of broadcasting the second operand has an output.
    std::vector<Shape> shapes = {kHeads};
    for (const int axis : {1, 2, 3}) {
      shapes.push_back(kHeads.with(axis, 1));
      shapes.push_back(Shape{1, 1, 1, 1}.with(axis, kHeads[axis]));
    }
    all.add_many(op + ", broadcasting", shapes, [&](const Tensors& in) {
      Tensors out;
      for (size_t i = 1; i < in.size(); ++i) out.push_back(apply(in[0], in[i]));
      return out;
    });
  }
  all.add("pow", kChannels, [](Tensor x) { return binary("pow", positive(x), -0.5F); });
  for (const char* op : {"abs", "tanh"}) {
    all.add(op, kChannels, [&](Tensor x) { return unary(op, x); });
  }
  all.add("softmax", kHeads, [](Tensor x) { return softmax(x); });
  for (const char* op : {"reduce_sum", "reduce_max", "reduce_l1_norm"}) {
    for (const int axis : {1, 2, 3}) {
      all.add(fmt::format("{}, axis {}", op, axis), kHeads,
              [&](Tensor x) { return reduce(op, x, axis); });
    }
  }
}

}  // namespace

std::vector<Form> op_forms() {
  Catalogue all;
  add_ports(all);
  add_layouts(all);
  add_matmuls(all);
  add_arithmetic(all);
  return std::move(all.forms);
}

ProgramFiles scaling_program(float factor) {
  MilBuilder builder;
  return builder.finish({binary("mul", builder.input(kChannels), factor)});
}

}  // namespace propane::tools
