#include "runtime/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "base/error.h"

namespace propane::runtime {

using namespace graph;

namespace {

struct Grid {
  Grid() = default;
  Grid(int64_t height, int64_t width, const std::function<double(int64_t, int64_t)>& entry)
      : rows(height), cols(width) {
    for (int64_t i = 0; i < rows * cols; ++i) data.push_back(entry(i / cols, i % cols));
  }
  double operator()(int64_t r, int64_t c) const { return data[r * cols + c]; }

  int64_t rows = 0, cols = 0;
  std::vector<double> data;
};
using Grids = std::vector<Grid>;

template <class Term>
double sum(int64_t begin, int64_t end, const Term& term) {
  double total = 0;
  for (int64_t i = begin; i < end; ++i) total += term(i);
  return total;
}

struct Evaluator {
  std::span<const double> weights;
  std::span<const float> frozen;
  const Batch& batch;
  int64_t seq;
  Grids in;

  // A result of the first input's size.
  [[nodiscard]] Grids each(const std::function<double(int64_t, int64_t)>& entry) const {
    return {{in[0].rows, in[0].cols, entry}};
  }

  Grids operator()(const Input&) const {
    return {{std::ssize(batch.tokens), 1, [&](int64_t r, int64_t) { return batch.tokens[r]; }}};
  }
  Grids operator()(const Weight& op) const {
    const Parameter& p = op.parameter;
    return {{p.shape.rows(), p.shape.cols(), [&](int64_t r, int64_t c) {
               const int64_t i = p.offset + r * p.shape.cols() + c;
               return p.frozen ? double{frozen[i]} : weights[i];
             }}};
  }
  Grids operator()(const FindIds& op) const {
    return each([&](int64_t r, int64_t) {
      const auto found = std::ranges::find(op.ids, std::lround(in[0](r, 0)));
      return found == op.ids.end() ? -1 : static_cast<double>(found - op.ids.begin());
    });
  }
  Grids operator()(const Embedding&) const {
    return {{in[1].rows, in[0].cols, [&](int64_t r, int64_t c) {
               return in[1](r, 0) < 0 ? 0 : in[0](std::lround(in[1](r, 0)), c);
             }}};
  }
  Grids operator()(const AddChannels& op) const {
    return {{in[1].rows, in[1].cols, [&](int64_t r, int64_t c) {
               return in[1](r, c) + sum(0, in[0].cols, [&](int64_t i) {
                        return op.channels[i] == c ? in[0](r, i) : 0;
                      });
             }}};
  }
  Grids operator()(const ShortConv&) const {
    const int64_t taps = in[1].rows;
    return each([&](int64_t r, int64_t c) {
      return sum(0, std::min(taps, r % seq + 1),
                 [&](int64_t back) { return in[1](taps - 1 - back, c) * in[0](r - back, c); });
    });
  }
  Grids operator()(const Mul&) const {
    return each([&](int64_t r, int64_t c) { return in[0](r, c) * in[1](r, c); });
  }
  Grids operator()(const Linear&) const {
    return {{in[0].rows, in[1].rows, [&](int64_t r, int64_t n) {
               return sum(0, in[0].cols, [&](int64_t k) { return in[0](r, k) * in[1](n, k); });
             }}};
  }
  Grids operator()(const RmsNorm& op) const {
    const int64_t width = in[1].cols;
    return each([&](int64_t r, int64_t c) {
      const int64_t first = c / width * width;
      const double squares =
          sum(first, first + width, [&](int64_t i) { return std::pow(in[0](r, i), 2); });
      return in[0](r, c) * in[1](0, c - first) /
             std::sqrt(squares / static_cast<double>(width) + op.epsilon);
    });
  }
  Grids operator()(const Rope& op) const {
    const int64_t half = op.head_dim / 2;
    return each([&](int64_t r, int64_t c) {
      const double angle =
          static_cast<double>(op.inverse ? -(r % seq) : r % seq) /
          std::pow(op.base, static_cast<double>(c % half) / static_cast<double>(half));
      const double partner = c % op.head_dim < half ? -in[0](r, c + half) : in[0](r, c - half);
      return in[0](r, c) * std::cos(angle) + partner * std::sin(angle);
    });
  }
  Grids operator()(const Attention& op) const {
    const int64_t dim = op.head_dim, group = in[0].cols / in[1].cols;
    return each([&](int64_t r, int64_t c) {
      const int64_t own = c / dim * dim, shared = c / dim / group * dim;
      double total = 0, mixed = 0;
      for (int64_t j = r / seq * seq; j <= r; ++j) {
        if (op.mask.window > 0 && j + op.mask.window <= r) continue;
        const double score =
            sum(0, dim, [&](int64_t i) { return in[0](r, own + i) * in[1](j, shared + i); });
        total += std::exp(score / std::sqrt(dim));
        mixed += std::exp(score / std::sqrt(dim)) * in[2](j, shared + c % dim);
      }
      return mixed / total;
    });
  }
  Grids operator()(const SwiGlu&) const {
    return each([&](int64_t r, int64_t c) {
      return in[0](r, c) / (1 + std::exp(-in[0](r, c))) * in[1](r, c);
    });
  }
  Grids operator()(const Positions&) const {
    return each([&](int64_t r, int64_t) { return static_cast<double>(r % seq); });
  }
  Grids operator()(const ReluSquared&) const {
    return each([&](int64_t r, int64_t c) { return std::pow(std::max(in[0](r, c), 0.0), 2); });
  }
  Grids operator()(const Gelu& op) const {
    return each([&](int64_t r, int64_t c) {
      const double x = in[0](r, c);
      if (op.exact) return x / 2 * std::erfc(-x / std::numbers::sqrt2);
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    });
  }
  Grids operator()(const Center&) const {
    return each([&](int64_t r, int64_t c) {
      return in[0](r, c) - sum(0, in[0].cols, [&](int64_t i) { return in[0](r, i); }) /
                               static_cast<double>(in[0].cols);
    });
  }
  Grids operator()(const Bias&) const {
    return each([&](int64_t r, int64_t c) { return in[0](r, c) + in[1](0, c); });
  }
  Grids operator()(const Add&) const {
    return each([&](int64_t r, int64_t c) { return in[0](r, c) + in[1](r, c); });
  }
  Grids operator()(const Scale& op) const {
    return each([&](int64_t r, int64_t c) { return in[0](r, c) * op.factor; });
  }
  Grids operator()(const Split& op) const {
    Grids parts;
    int64_t first = 0;
    for (const int64_t width : op.widths) {
      parts.emplace_back(in[0].rows, width,
                         [&](int64_t r, int64_t c) { return in[0](r, first + c); });
      first += width;
    }
    return parts;
  }
  Grids operator()(const Concat&) const {
    int64_t width = 0;
    for (const Grid& part : in) width += part.cols;
    return {{in[0].rows, width, [&](int64_t r, int64_t c) {
               size_t part = 0;
               for (; c >= in[part].cols; ++part) c -= in[part].cols;
               return in[part](r, c);
             }}};
  }
  Grids operator()(const auto& op) const { PROPANE_BUG("{} is not a model's op", op.kTraits.name); }
};

}  // namespace

double reference_loss(const Job& job, std::span<const double> weights) {
  const Graph graph = job.model.inlined();
  const Batch batch = job.batch();
  Grids values(graph.value_count());
  for (const Node& node : graph.nodes()) {
    Evaluator evaluator{weights, job.frozen.all(), batch, job.seq};
    for (const ValueId id : node.inputs) evaluator.in.push_back(values[id]);
    const Grids out = std::visit(evaluator, node.op);
    for (size_t i = 0; i < out.size(); ++i) values[node.outputs[i]] = out[i];
  }
  const Grid& logits = values[graph.result];
  Loss loss;
  for (int64_t r = 0; r < logits.rows; ++r) {
    if (batch.targets[r] == kNoTarget) continue;
    const double total = sum(0, logits.cols, [&](int64_t c) { return std::exp(logits(r, c)); });
    loss += {std::log(total) - logits(r, batch.targets[r]), 1};
  }
  return loss.mean();
}

}  // namespace propane::runtime
