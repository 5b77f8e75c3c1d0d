#include <array>
#include <functional>

#include "base/buffer.h"
#include "base/int8_layout.h"
#include "kernels/convert.h"
#include "kernels/gemm.h"
#include "kernels/int8.h"
#include "kernels/matvec.h"
#include "tools/bench/runner.h"

namespace propane::tools::bench {
namespace {

using kernels::Matrix;

class CpuRunner final : public Runner {
 public:
  CpuRunner(const Chain& chain, const ChainData& data, Precision precision)
      : chain_(chain),
        layout_(chain.op == Chain::Op::kConv && chain.tokens() > 1 &&
                        chain.quantize == Quantize::kNone
                    ? Layout::kChannelFirst
                    : Layout::kTokenFirst),
        master_(data.weights()) {
    const bool is_int8 = chain.quantize != Quantize::kNone;
    const DType dtype = is_int8 || chain.tokens() == 1 ? DType::kF32 : operand_type(precision);
    input_ = activations(chain.inputs, dtype);
    outputs_ = {activations(chain.outputs, dtype), activations(chain.outputs, dtype)};
    std::vector<float> values = data.input(chain.tokens(), layout_);
    kernels::convert(Matrix::of(values, input_.rows), input_);
    if (is_int8) {
      plan_int8();
    } else {
      plan(precision);
    }
    weight_bytes = static_cast<double>(buffers_.back().size());
  }

  void run() override {
    if (!chain_.baked) convert_weights();
    for (int64_t layer = 0; layer < chain_.depth; ++layer) {
      multiply_(layer == 0 ? input_ : outputs_[(layer - 1) % 2], outputs_[layer % 2]);
    }
  }

  double check(const ChainData& data) override {
    const Matrix& output = outputs_[(chain_.depth - 1) % 2];
    std::vector<float> values(output.rows * output.cols);
    kernels::convert(output, Matrix::of(values, output.rows));
    kernels::fill_zero(output);
    return data.error(values, layout_);
  }

 private:
  Matrix allocate(int64_t rows, int64_t cols, DType dtype) {
    return {buffers_.emplace_back(rows * cols * size_of(dtype)).data(), dtype, rows, cols, cols};
  }

  Matrix activations(int64_t channels, DType dtype) {
    return layout_ == Layout::kChannelFirst ? allocate(channels, chain_.tokens(), dtype)
                                            : allocate(chain_.tokens(), channels, dtype);
  }

  void convert_weights() { kernels::convert(Matrix::of(master_, chain_.outputs), weights_); }

  void plan_int8() {
    const Buffer& memory =
        buffers_.emplace_back(int8_layout::size_bytes(chain_.outputs, chain_.inputs));
    const kernels::Int8Matrix w{memory.data(), chain_.outputs, chain_.inputs};
    kernels::quantize_rows(Matrix::of(master_, chain_.outputs), w, 0);
    multiply_ = [w](const Matrix& x, const Matrix& y) { kernels::multiply_int8(x, w, y); };
  }

  void plan(Precision precision) {
    const Matrix w = weights_ = allocate(chain_.outputs, chain_.inputs, operand_type(precision));
    const bool int16 = precision == Precision::kInt16;
    convert_weights();
    if (chain_.tokens() == 1) {
      multiply_ = [w](const Matrix& x, const Matrix& y) { kernels::matvec(x, w, y); };
    } else if (layout_ == Layout::kChannelFirst) {
      multiply_ = [w, int16](const Matrix& x, const Matrix& y) {
        kernels::gemm(w, x, y, {.int16 = int16});
      };
    } else {
      multiply_ = [w, int16](const Matrix& x, const Matrix& y) {
        kernels::gemm(x, w, y, {.transpose_b = true, .int16 = int16});
      };
    }
  }

  Chain chain_;
  Layout layout_;
  std::vector<float> master_;
  std::vector<Buffer> buffers_;
  Matrix weights_, input_;
  std::array<Matrix, 2> outputs_;  // Layers take turns.
  std::function<void(const Matrix& x, const Matrix& y)> multiply_;
};

}  // namespace

std::unique_ptr<Runner> cpu_runner(const Chain& chain, const ChainData& data, Precision precision) {
  return std::make_unique<CpuRunner>(chain, data, precision);
}

}  // namespace propane::tools::bench
