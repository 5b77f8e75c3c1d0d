#include <algorithm>
#include <cmath>

#include "tools/bench/runner.h"
#include "tools/stopwatch.h"

namespace propane::tools::bench {
namespace {

class EngineRunner final : public Runner {
 public:
  EngineRunner(const engine::Sketch& sketch, engine::Engine& engine) {
    const std::string text = sketch.text();
    compile_ms = ms_of([&] { program_ = engine.compile(text, sketch.weight_file()); });
    bound_.emplace(engine, *program_, sketch.inputs());
  }

  void run() override { bound_->run(); }

  double check(const ChainData& data) override {
    const double error = data.error(bound_->outputs().begin()->second, Layout::kChannelFirst);
    bound_->clear_outputs();
    return error;
  }

 private:
  std::unique_ptr<engine::Program> program_;
  std::optional<engine::BoundProgram> bound_;
};

std::string add_int8_weights(engine::Sketch& sketch, const Shape& shape, const Chain& chain,
                             const std::vector<float>& weights) {
  std::vector<int8_t> codes(weights.size());
  std::vector<float> scales(chain.outputs);
  for (int64_t row = 0; row < chain.outputs; ++row) {
    const std::span values = std::span(weights).subspan(row * chain.inputs, chain.inputs);
    float largest = 0;
    for (const float value : values) largest = std::max(largest, std::abs(value));
    scales[row] = from_f16(to_f16(largest / 127));
    std::ranges::transform(values, &codes[row * chain.inputs], [&](float value) {
      return static_cast<int8_t>(std::lround(value / scales[row]));
    });
  }
  return sketch.int8_weights(shape, codes, scales);
}

std::string add_weights(engine::Sketch& sketch, const Chain& chain, const ChainData& data) {
  const Shape matrix{1, 1, chain.outputs, chain.inputs};
  const Shape shape =
      chain.op == Chain::Op::kConv ? Shape{chain.outputs, chain.inputs, 1, 1} : matrix;
  if (chain.quantize != Quantize::kNone) {
    return add_int8_weights(sketch, shape, chain, data.weights());
  }
  if (chain.baked) return sketch.weights(shape, data.weights());
  // As a port, a kernel's own shape would pad each weight to a row of 64 bytes.
  std::string input = sketch.input(matrix, data.weights());
  if (shape == matrix) return input;
  return sketch.op("reshape", shape, {{"x", input}, {"shape", mil::int32_vector(shape.dims())}});
}

std::string through_int8(engine::Sketch& sketch, const Shape& shape, const std::string& x) {
  const mil::Value scale = mil::scalar_value("fp16", ChainData::kLargestActivation / 127);
  const std::string codes = sketch.op(
      "quantize", shape,
      {{"input", x}, {"scale", scale}, {"output_dtype", mil::string_value("int8")}}, "int8");
  return sketch.op("dequantize", shape, {{"input", codes}, {"scale", scale}});
}

}  // namespace

engine::Sketch sketch_of(const Chain& chain, const ChainData& data) {
  const bool is_conv = chain.op == Chain::Op::kConv;
  const auto shape_of = [&](int64_t channels) {
    return is_conv ? Shape{1, channels, chain.height, chain.width}
                   : Shape{1, 1, channels, chain.tokens()};
  };
  const Shape result = shape_of(chain.outputs);
  engine::Sketch sketch;
  std::string x =
      sketch.input(shape_of(chain.inputs), data.input(chain.tokens(), Layout::kChannelFirst));
  const std::string weights = add_weights(sketch, chain, data);
  for (int64_t layer = 0; layer < chain.depth; ++layer) {
    if (layer > 0 && chain.quantize == Quantize::kW8A8) x = through_int8(sketch, result, x);
    x = is_conv ? sketch.conv(result, x, weights) : sketch.matmul(result, weights, x);
  }
  return sketch;
}

std::unique_ptr<Runner> engine_runner(const Chain& chain, const ChainData& data,
                                      engine::Engine& engine) {
  auto runner = std::make_unique<EngineRunner>(sketch_of(chain, data), engine);
  runner->weight_bytes =
      static_cast<double>(data.weights().size() * (chain.quantize == Quantize::kNone ? 2 : 1));
  return runner;
}

}  // namespace propane::tools::bench
