#include "compiler/ane/math.h"

#include <cmath>

#include "compiler/ane/scaling.h"

namespace propane::compiler {
namespace {

Tensor as_matrix(Tensor x) { return reshape(x, {1, 1, x.shape()[1], x.shape()[3]}); }
Tensor as_channels(Tensor x) { return reshape(x, {1, x.shape()[2], 1, x.shape()[3]}); }

Tensor as_column(Tensor vector) { return as_channels(transpose(vector)); }

// gelu(x) = x (1 + t) / 2, with t = tanh(x (a + b x^2)).
constexpr float kGeluLinear = 0.797884561F;
constexpr float kGeluCubic = 0.044715F * kGeluLinear;

// Beyond 4, t is 1 in fp16, and x^2 could overflow.
Tensor within_gelu(Tensor x) { return binary("minimum", binary("maximum", x, -4.0F), 4.0F); }
Tensor gelu_tanh(Tensor x) {
  // The table joins its knots by chords below the curve. This takes away nearly all of that bias.
  constexpr float kTanhStretch = 1 + 0x1p-9F;
  return unary("tanh", x * (x * x * (kTanhStretch * kGeluCubic) + kTanhStretch * kGeluLinear));
}

// Groups lie along the batch, since a row that is broadcast down the height is slow from M4 on.
Tensor as_groups(Tensor x, int64_t width) {
  return reshape(x, {x.shape()[1] / width, width, 1, x.shape()[3]});
}

// The factors are [1, 1, head_dim, tokens], and the first half of the sines is negated.
Tensor turn(Tensor x, Tensor cosines, Tensor sines, bool inverse) {
  const int64_t head_dim = cosines.shape()[2], half = head_dim / 2;
  const Tensor heads = reshape(x, cosines.shape().with(1, x.shape()[1] / head_dim));
  const Tensor swapped = concat(2, {slice(heads, 2, half, half), slice(heads, 2, 0, half)});
  const Tensor straight = heads * cosines, across = swapped * sines;
  return reshape(inverse ? straight - across : straight + across, x.shape());
}

// A convolution shifts its tokens along the height: a slice along the width corrupts large values.
Tensor tokens_down(Tensor x, MicroBatch batch) {
  return reshape(transpose(as_matrix(x)), {1, batch.rows, batch.seq, x.shape()[1]});
}
Tensor tokens_across(Tensor x) {
  return as_channels(transpose(reshape(x, {1, 1, x.shape()[1] * x.shape()[2], x.shape()[3]})));
}

Tensor zero_padding(Tensor rows, Tensor filter) {
  const Shape shape = rows.shape().with(2, filter.shape()[1] - 1);
  return rows.builder->table(shape, std::vector<float>(shape.elements()));
}

// Zeroes the tokens of `rows` for which tap k would reach into another row.
Tensor gated(Tensor rows, const Convolution& conv, int64_t k) {
  if (conv.gates.builder == nullptr || k + 1 == conv.filter.shape()[1]) return rows;
  return rows * tokens_down(slice(conv.gates, 1, k, 1), conv.batch);
}

// Returns the sum over the taps k of each times rows_for(k).
template <class RowsFor>
Tensor sum_taps(Tensor filter, const RowsFor& rows_for) {
  std::optional<Tensor> sum;
  for (int64_t k = 0; k < filter.shape()[1]; ++k) {
    const Tensor rows = rows_for(k), term = rows * slice(filter, 1, k, 1);
    sum = sum ? *sum + term : term;
  }
  return tokens_across(*sum);
}

}  // namespace

Tensor contract(Tensor x, bool transpose_x, Tensor y, bool transpose_y) {
  const int64_t depth = x.shape()[transpose_x ? 2 : 3];
  const int64_t step = x.builder->cut(depth);
  if (depth <= step) return matmul(x, transpose_x, y, transpose_y);
  // The pieces are cut along the height: a slice along the width corrupts large values.
  if (!transpose_x) x = transpose(x);
  if (transpose_y) y = transpose(y);
  std::optional<Tensor> sum;
  for (int64_t begin = 0; begin < depth; begin += step) {
    const int64_t size = std::min(step, depth - begin);
    const Tensor piece = matmul(slice(x, 2, begin, size), true, slice(y, 2, begin, size), false);
    sum = sum ? *sum + piece : piece;
  }
  return *sum;
}

Tensor project(Tensor x, Tensor w, bool transpose_w, bool tokens_first) {
  x = as_matrix(x);
  w = as_matrix(w);
  if (!tokens_first) return as_channels(contract(w, transpose_w, x, false));
  return as_channels(transpose(contract(x, true, transpose_w ? w : transpose(w), false)));
}

Tensor weight_gradient(Tensor dy, Tensor x) {
  return as_channels(contract(as_matrix(dy), false, as_matrix(x), true));
}

Tensor as_vector(Tensor column) {
  return transpose(reshape(column, {1, 1, column.shape().elements(), 1}));
}

// A plain sum of squares overflows from an rms of 12 and silently zeroes the row, so each row is
// first scaled to a peak of 1 or less. The table of a root is three times as close as that of its
// inverse. pow stands for sqrt, which some compilers refuse here.
Tensor rms(Tensor x, int64_t width, float epsilon, Monitor& monitor) {
  x = as_groups(x, width);
  const Tensor peak = peak_of(x);
  monitor.require(monitor.read(peak), kFinite);
  const float root = std::sqrt(epsilon);
  const Tensor unit = binary("maximum", peak, std::max(root, 0x1p-14F)),
               floor = binary("real_div", root, unit);
  const Tensor mean = reduce("reduce_sum_square", x / unit, 1) * (1 / static_cast<float>(width));
  return binary("pow", mean + floor * floor, 0.5F) * unit;
}

Tensor rms_norm(Tensor x, Tensor gain, Tensor root) {
  return as_groups(x, gain.shape()[3]) / as_groups(root, 1) * as_column(gain);
}

std::pair<Tensor, Tensor> rms_norm_grad(Tensor x, Tensor gain, Tensor dy, Tensor root,
                                        Monitor& monitor) {
  const int64_t width = gain.shape()[3], groups = root.shape()[1];
  const Tensor r = as_groups(root, 1), n = as_groups(x, width) / r;
  dy = as_groups(dy, width);
  const Tensor terms = dy * n, weighted = terms * as_column(gain);
  // Sums could hide an overflow here. Any other shows in dx, whose readers watch it.
  monitor.require(monitor.read(reduce("reduce_l1_norm", weighted, 1)), kFinite);
  const Tensor dx = (dy * as_column(gain) - n * reduce("reduce_mean", weighted, 1)) / r;

  Tensor d_gain = reduce("reduce_sum", terms, 3);
  if (groups > 1) d_gain = reduce("reduce_sum", reshape(d_gain, {1, groups, width, 1}), 1);
  return {dx, as_vector(d_gain)};
}

Tensor add_bias(Tensor x, Tensor bias) { return x + as_column(bias); }

Tensor bias_grad(Tensor dy) { return as_vector(reduce("reduce_sum", dy, 3)); }

Tensor center(Tensor x, Monitor& monitor) {
  // Divided in two parts, so that outliers cannot overflow the sum nor small values underflow.
  const Tensor sum = reduce("reduce_sum", x * 0x1p-5F, 1);
  monitor.require(monitor.read(unary("abs", sum)), kFinite);
  return x - sum * (32 / static_cast<float>(x.shape()[1]));
}

Tensor short_conv(const Convolution& conv, Tensor history) {
  const Tensor rows = tokens_down(conv.x, conv.batch);
  const Shape before = rows.shape().with(2, conv.filter.shape()[1] - 1);
  history = history.builder != nullptr ? reshape(history, before) : zero_padding(rows, conv.filter);
  const Tensor padded = concat(2, {history, rows});
  return sum_taps(conv.filter,
                  [&](int64_t k) { return gated(slice(padded, 2, k, conv.batch.seq), conv, k); });
}

std::pair<Tensor, Tensor> short_conv_grad(const Convolution& conv, Tensor dy) {
  const int64_t taps = conv.filter.shape()[1], seq = conv.batch.seq;
  const Tensor rows = tokens_down(conv.x, conv.batch), d_rows = tokens_down(dy, conv.batch);
  const Tensor zeros = zero_padding(rows, conv.filter), padded = concat(2, {zeros, rows});
  std::vector<Tensor> d_taps;
  const Tensor dx = sum_taps(conv.filter, [&](int64_t k) {
    const Tensor d = gated(d_rows, conv, k), terms = d * slice(padded, 2, k, seq);
    const Tensor each_row = reduce("reduce_sum", terms, 2);
    d_taps.push_back(conv.batch.rows == 1 ? each_row : reduce("reduce_sum", each_row, 1));
    return slice(concat(2, {d, zeros}), 2, taps - 1 - k, seq);
  });
  return {dx, concat(1, d_taps)};
}

Tensor gelu(Tensor x) { return x * 0.5F * (gelu_tanh(within_gelu(x)) + 1); }

Tensor gelu_grad(Tensor x, Tensor dy) {
  x = within_gelu(x);
  const Tensor t = gelu_tanh(x);
  const Tensor inner_slope = x * x * (3 * kGeluCubic) + kGeluLinear;
  return dy * ((t + 1) * (x * (t * -1.0F + 1) * inner_slope + 1) * 0.5F);
}

// silu(x) is x / (1 + e) with e = exp(-x), and its slope is (1 + silu(x) e) / (1 + e). The tables
// of silu, sigmoid and tanh are several percent off in the negative tail, and that of exp is not.
// Where e is infinite, both come to 0.
std::pair<Tensor, Tensor> swiglu(Tensor minus_gate, Tensor minus_up) {
  const Tensor e = unary("exp", minus_gate), minus_silu = minus_gate / (e + 1);
  const Tensor slope = binary("sub", 1, minus_silu * e) / (e + 1);
  return {minus_silu * minus_up, concat(1, {minus_up * slope, minus_silu})};
}

std::pair<Tensor, Tensor> apply_slopes(Tensor slopes, Tensor dy) {
  const int64_t width = dy.shape()[1];
  const Tensor halves = reshape(slopes, {1, 2, width, dy.shape()[3]});
  const Tensor both = reshape(halves * as_matrix(dy), slopes.shape());
  return {slice(both, 1, 0, width), slice(both, 1, width, width)};
}

Tensor rope(Tensor x, const graph::Rope& op, MicroBatch batch) {
  const int64_t half = op.head_dim / 2, tokens = batch.tokens();
  const std::vector<float> frequencies = op.frequencies();
  std::vector<float> cosines, sines;
  for (int64_t c = 0; c < op.head_dim; ++c) {
    for (int64_t t = 0; t < tokens; ++t) {
      const float angle = static_cast<float>(t % batch.seq) * frequencies[c % half];
      cosines.push_back(std::cos(angle));
      sines.push_back(c < half ? -std::sin(angle) : std::sin(angle));
    }
  }
  const Shape table{1, 1, op.head_dim, tokens};
  return turn(x, x.builder->table(table, cosines), x.builder->table(table, sines), op.inverse);
}

Tensor rotate(Tensor x, Tensor factors, bool inverse) {
  const int64_t head_dim = factors.shape()[1] / 2;
  const auto part = [&](int64_t begin) { return as_matrix(slice(factors, 1, begin, head_dim)); };
  return turn(x, part(0), part(head_dim), inverse);
}

}  // namespace propane::compiler
