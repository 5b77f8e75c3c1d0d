#include "compiler/ane/math.h"

#include <cmath>

#include "compiler/ane/scaling.h"

namespace propane::compiler {
namespace {

Tensor as_matrix(Tensor x) { return reshape(x, {1, 1, x.shape()[1], x.shape()[3]}); }
Tensor as_channels(Tensor x) { return reshape(x, {1, x.shape()[2], 1, x.shape()[3]}); }

// Between [1, 1, 1, channels], as vectors cross to the engine, and [1, channels, 1, 1].
Tensor as_column(Tensor vector) { return as_channels(transpose(vector)); }
Tensor as_vector(Tensor column) {
  return transpose(reshape(column, {1, 1, column.shape().elements(), 1}));
}

// gelu(x) = x (1 + t) / 2, with t = tanh(x (a + b x^2)).
constexpr float kGeluLinear = 0.797884561F;
constexpr float kGeluCubic = 0.044715F * kGeluLinear;

// Beyond 4, t is 1 in fp16, and x^2 could overflow.
Tensor within_gelu(Tensor x) { return binary("minimum", binary("maximum", x, -4.0F), 4.0F); }
Tensor gelu_tanh(Tensor x) { return unary("tanh", x * (x * x * kGeluCubic + kGeluLinear)); }

Tensor scale_from_sum(Tensor scaled_sum, OverflowMonitor& monitor) {
  monitor.watch_magnitudes(scaled_sum, kSafeTokenScale);
  return binary("maximum", scaled_sum, kTokenScaleFloor);
}

// x as groups of `width` channels, and the axis along which a group lies.
struct Groups {
  Groups(Tensor x, int64_t group_width) : whole(x.shape()), width(group_width) {
    if (width != whole[1]) {
      shape = {1, whole[1] / width, width, whole[3]};
      axis = 2;
    }
  }
  [[nodiscard]] Tensor spread(Tensor gain) const {
    return reshape(transpose(gain), Shape{1, 1, 1, 1}.with(axis, width));
  }
  Shape whole;
  int64_t width;
  Shape shape = whole;
  int axis = 1;
};

struct Normed {
  Tensor n;     // x / rms
  Tensor r, s;  // 1 / rms is their product.
  Tensor peak;  // Infinite if x is.
};

// A plain sum of squares overflows from an rms of 12 and silently zeroes the row, so each row is
// first scaled to a peak of 4 or less. pow stands for rsqrt, which some compilers refuse here.
Normed normalize(Tensor x, const Groups& groups, float epsilon) {
  x = reshape(x, groups.shape);
  const Tensor small = x * 0x1p-8F;
  const Tensor peak = reduce("reduce_max", small * small, groups.axis);
  const Tensor s = binary("pow", peak + 0x1p-14F, -0.5F) * 0x1p-6F;
  const Tensor u = x * s;
  const Tensor floor = s * std::sqrt(epsilon);
  const Tensor mean =
      reduce("reduce_sum", u * u, groups.axis) * (1 / static_cast<float>(groups.width));
  const Tensor r = binary("pow", mean + floor * floor, -0.5F);
  return {u * r, r, s, peak};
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

void OverflowMonitor::watch_magnitudes(Tensor x, float safe) {
  for (int axis = 1; axis < 4; ++axis) {
    if (x.shape()[axis] > 1) x = reduce("reduce_max", x, axis);
  }
  x = x * (kFullRange / safe);
  worst_ = worst_ ? binary("maximum", *worst_, x) : x;
}

Tensor token_scale(Tensor x, Tensor bound, OverflowMonitor& monitor) {
  return scale_from_sum(reduce("reduce_l1_norm", x * kTokenScaleBeforeSum, 1) * bound, monitor);
}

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

Tensor project(Tensor x, Tensor w, bool transpose_w, float factor, std::optional<Tensor> bound,
               OverflowMonitor& monitor) {
  const auto times_w = [&](Tensor t) {
    return as_channels(contract(as_matrix(w), transpose_w, as_matrix(t), false));
  };
  if (!bound) return times_w(x) * factor;
  const Tensor m = token_scale(x, *bound, monitor);
  return times_w(x / m) * (m * factor);
}

Tensor weight_gradient(Tensor dy, Tensor x, float factor, bool scales_tokens,
                       OverflowMonitor& monitor) {
  const auto times_x = [&](Tensor t) {
    return as_channels(contract(as_matrix(t), false, as_matrix(x), true));
  };
  if (!scales_tokens) return times_x(dy) * factor;
  // A bound for each token, so that one token's outlier does not cost the others their precision.
  const Tensor bound = binary("maximum", reduce("reduce_max", unary("abs", x), 1), 1.0F);
  const Tensor sum = reduce("reduce_l1_norm", dy * (bound * kTokenScaleBeforeSum), 3);
  const Tensor m = scale_from_sum(sum * kTokenScaleAfterSum, monitor);
  return times_x(dy / m) * (m * factor);
}

Tensor rms_norm(Tensor x, Tensor gain, float epsilon, OverflowMonitor& monitor) {
  const Groups groups(x, gain.shape()[3]);
  const Normed normed = normalize(x, groups, epsilon);
  monitor.watch_magnitudes(normed.peak, kOnlyFinite);
  return reshape(normed.n * groups.spread(gain), groups.whole);
}

std::pair<Tensor, Tensor> rms_norm_grad(Tensor x, Tensor gain, float epsilon, Tensor dy,
                                        OverflowMonitor& monitor) {
  const Groups groups(x, gain.shape()[3]);
  const auto [n, r, s, peak] = normalize(x, groups, epsilon);
  dy = reshape(dy, groups.shape);
  const Tensor g = dy * groups.spread(gain);
  const Tensor along = reduce("reduce_sum", g * (n * 0x1p-5F), groups.axis);
  const Tensor dx = (g - n * (along * (32 / static_cast<float>(groups.width)))) * (r * s);
  const Tensor terms = dy * n;
  for (const Tensor t : {g, along, dx, terms}) monitor.watch(t, kSafeValue);

  Tensor d_gain = reduce("reduce_sum", terms, 3);
  if (groups.axis == 2) d_gain = reduce("reduce_sum", d_gain, 1);
  return {reshape(dx, groups.whole), as_vector(d_gain)};
}

Tensor add_bias(Tensor x, Tensor bias) { return x + as_column(bias); }

Tensor bias_grad(Tensor dy) { return as_vector(reduce("reduce_sum", dy, 3)); }

Tensor center(Tensor x, OverflowMonitor& monitor) {
  // Divided in two parts, so that outliers cannot overflow the sum nor small values underflow.
  const Tensor sum = reduce("reduce_sum", x * 0x1p-5F, 1);
  monitor.watch(sum, kSafeValue);
  return x - sum * (32 / static_cast<float>(x.shape()[1]));
}

Tensor short_conv(const Convolution& conv, Tensor history) {
  const Tensor rows = tokens_down(conv.x, conv.batch);
  const Tensor padded =
      concat(2, {history.builder != nullptr ? history : zero_padding(rows, conv.filter), rows});
  return sum_taps(conv.filter,
                  [&](int64_t k) { return gated(slice(padded, 2, k, conv.batch.seq), conv, k); });
}

std::pair<Tensor, Tensor> short_conv_grad(const Convolution& conv, Tensor dy,
                                          OverflowMonitor& monitor) {
  const int64_t taps = conv.filter.shape()[1], seq = conv.batch.seq;
  const Tensor rows = tokens_down(conv.x, conv.batch), d_rows = tokens_down(dy, conv.batch);
  const Tensor zeros = zero_padding(rows, conv.filter), padded = concat(2, {zeros, rows});
  std::vector<Tensor> d_taps;
  const Tensor dx = sum_taps(conv.filter, [&](int64_t k) {
    const Tensor d = gated(d_rows, conv, k), terms = d * slice(padded, 2, k, seq);
    monitor.watch(terms, kSafeValue);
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

// silu(x) is h (1 + tanh h) with h = x / 2: the engine's table for tanh is the finer one near 0.
Tensor swiglu(Tensor gate, Tensor up) {
  const Tensor h = gate * 0.5F;
  return h * (unary("tanh", h) + 1) * up;
}

std::pair<Tensor, Tensor> swiglu_grad(Tensor gate, Tensor up, Tensor dy) {
  const Tensor h = gate * 0.5F;
  const Tensor t = unary("tanh", h);
  const Tensor silu = h * (t + 1);
  const Tensor slope = ((t + 1) + silu * (t * -1.0F + 1)) * 0.5F;
  return {dy * (up * slope), dy * silu};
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

Tensor fold_heads(Tensor x, int64_t key_heads, int64_t head_dim, MicroBatch batch) {
  const int64_t channels = x.shape()[1] / key_heads;
  const Tensor by_token = transpose(reshape(x, {1, key_heads, channels, batch.tokens()}));
  return reshape(by_token, {1, key_heads * batch.rows, batch.seq * channels / head_dim, head_dim});
}

Tensor unfold_heads(Tensor x, MicroBatch batch) {
  const int64_t key_heads = x.shape()[1] / batch.rows;
  const int64_t channels = x.shape()[2] / batch.seq * x.shape()[3];
  const Tensor by_channel = transpose(reshape(x, {1, key_heads, batch.tokens(), channels}));
  return reshape(by_channel, {1, key_heads * channels, 1, batch.tokens()});
}

}  // namespace propane::compiler
