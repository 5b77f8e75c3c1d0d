#include "engine/emu/builder.h"

#include <numeric>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"
#include "base/parallel.h"
#include "engine/emu/kernels/boundary.h"
#include "engine/emu/kernels/mac.h"

namespace propane::engine::emu {
namespace {

Shape axes_between(const Shape& shape, int64_t first, int64_t end) {
  return Shape(std::vector(shape.dims().begin() + first, shape.dims().begin() + end));
}

Shape with_matrix(const Shape& batch, int64_t rows, int64_t cols) {
  std::vector<int64_t> dims = batch.dims();
  dims.insert(dims.end(), {rows, cols});
  return Shape(std::move(dims));
}

}  // namespace

uint64_t memory_limit_bytes() {
  static const uint64_t kLimit = usable_memory_bytes() / 2;
  return kLimit;
}

Tensor Tensor::as(std::string new_dtype) const {
  return {std::move(new_dtype), shape, region, is_constant};
}

Tensor Tensor::reshaped(Shape new_shape) const {
  PROPANE_CHECK(new_shape.elements() == shape.elements(), "reshape of {} to {}", shape.str(),
                new_shape.str());
  return {dtype, std::move(new_shape), region, is_constant};
}

Shape broadcast(const Shape& a, const Shape& b) {
  std::vector<int64_t> dims = (a.rank() > b.rank() ? a : b).dims();
  for (int i = 1; i <= std::min(a.rank(), b.rank()); ++i) {
    if (a[-i] != b[-i] && a[-i] != 1 && b[-i] != 1) {
      throw Error("{} and {} do not broadcast; sizes must agree or be 1", a.str(), b.str());
    }
    dims[dims.size() - i] = std::max(a[-i], b[-i]);
  }
  return Shape(std::move(dims));
}

void check_size(const Shape& shape) {
  if (std::ranges::any_of(shape.dims(), [](int64_t size) { return size < 1; })) {
    throw Error("{} has an axis that is empty or unknown; give each a size", shape.str());
  }
  if (static_cast<uint64_t>(shape.elements()) > memory_limit_bytes() / sizeof(float)) {
    throw Error("a tensor of {} is too large for this machine's memory; use a smaller one",
                shape.str());
  }
}

void check_port(const TensorType& type) {
  check_size(type.shape);
  rows_of(type);
}

Tensor Builder::allocate(std::string dtype, const Shape& shape) {
  check_size(shape);
  plan_.blocks.push_back({shape.elements()});
  return {std::move(dtype), shape, {plan_.blocks.size() - 1, 0, shape.elements()}, true};
}

void Builder::add_step(Tensor& out, const std::vector<Tensor>& in, bool can_leave_range,
                       Kernel kernel) {
  Step step{std::move(kernel), {}, out.region, can_leave_range, plan_.origins.size() - 1};
  for (const Tensor& x : in) {
    step.reads.push_back(x.region);
    out.is_constant = out.is_constant && x.is_constant;
  }
  plan_.steps.push_back(std::move(step));
}

Tensor Builder::load(size_t surface, const TensorType& type) {
  Tensor out = allocate(type.dtype, type.shape);
  out.is_constant = false;
  add_step(out, {}, false, [surface, rows = rows_of(type)](const Frame& f) {
    load_rows(rows, f.surfaces[surface], f.out);
  });
  return out;
}

void Builder::store(const Tensor& x, size_t surface) {
  const auto kernel = [surface, rows = rows_of({x.dtype, x.shape})](const Frame& f) {
    store_rows(rows, f.in[0], f.surfaces[surface]);
  };
  plan_.steps.push_back({kernel, {x.region}, std::nullopt, false, plan_.origins.size() - 1});
}

Tensor Builder::constant(std::string dtype, const Shape& shape, std::vector<uint16_t> halves) {
  Tensor out = allocate(std::move(dtype), shape);
  PROPANE_CHECK(std::ssize(halves) == shape.elements(), "{} values for {}", halves.size(),
                shape.str());
  constant_bytes_ += halves.size() * sizeof(uint16_t);
  if (constant_bytes_ > memory_limit_bytes()) {
    throw Error("the constants are too large for this machine's memory; split the program");
  }
  // A convolution's weights end in axes of 1, which would make the rows too short for SIMD.
  const int64_t width = shape.rank() < 2 ? shape.cols() : shape.elements() / shape[0];
  const Rows rows{Element::kF16, shape.elements() / width, width, width * sizeof(uint16_t)};
  add_step(out, {}, false, [rows, data = std::move(halves)](const Frame& f) {
    load_rows(rows, reinterpret_cast<const std::byte*>(data.data()), f.out);
  });
  return out;
}

Tensor Builder::scalar(double value) {
  return constant("fp16", {}, {to_f16(static_cast<float>(value))});
}

void Builder::scatter(const Tensor& x, Tensor& to, const View& view) {
  add_step(to, {x}, false,
           [copy = Copy(x.shape, {0, dense_strides(x.shape)}, view)](const Frame& f) {
             copy.run(f.in[0], f.out);
           });
}

Tensor Builder::gather(const Tensor& x, const Shape& shape, const View& view) {
  check_size(shape);
  const Walk walk(shape, {view.strides});
  if (walk.axes().size() == 1 && walk.run_strides()[0] == 1) {
    // The elements lie in order already, so the result is part of x.
    const Region part{x.region.block, x.region.offset + view.offset, shape.elements()};
    return {x.dtype, shape, part, x.is_constant};
  }
  Tensor out = allocate(x.dtype, shape);
  add_step(out, {x}, false, [copy = Copy(shape, view, {0, dense_strides(shape)})](const Frame& f) {
    copy.run(f.in[0], f.out);
  });
  return out;
}

Tensor Builder::broadcast_to(const Tensor& x, const Shape& shape) {
  return gather(x, shape, {0, broadcast_strides(x.shape, shape)});
}

Tensor Builder::transpose(const Tensor& x, const std::vector<int64_t>& order) {
  const Strides dense = dense_strides(x.shape);
  std::vector<int64_t> dims;
  View view;
  for (const int64_t axis : order) {
    dims.push_back(x.shape.dims()[axis]);
    view.strides.push_back(dense[axis]);
  }
  return gather(x, Shape(std::move(dims)), view);
}

Tensor Builder::swap_axes(const Tensor& x, int a, int b) {
  const int rank = x.shape.rank();
  std::vector<int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[(a + rank) % rank], order[(b + rank) % rank]);
  return transpose(x, order);
}

Tensor Builder::pad(const Tensor& x, const std::vector<int64_t>& amounts, const Tensor& value) {
  std::vector<int64_t> dims = x.shape.dims();
  for (size_t i = 0; i < amounts.size(); ++i) dims[i / 2] += amounts[i];
  const Shape shape(std::move(dims));
  if (shape == x.shape) return x;
  Tensor out = broadcast_to(value.reshaped({}).as(x.dtype), shape);
  View inside{0, dense_strides(shape)};
  for (size_t a = 0; a < inside.strides.size(); ++a) {
    inside.offset += amounts[2 * a] * inside.strides[a];
  }
  scatter(x, out, inside);
  return out;
}

Tensor Builder::unary(Unary op, const Tensor& x) {
  Tensor out = allocate("fp16", x.shape);
  add_step(out, {x}, true, [op, count = x.shape.elements()](const Frame& f) {
    apply(op, f.arithmetic, f.in[0], f.out, count);
  });
  return out;
}

Tensor Builder::binary(Binary op, const Tensor& x, const Tensor& y) {
  Tensor out = allocate("fp16", broadcast(x.shape, y.shape));
  const Walk walk(out.shape, {broadcast_strides(x.shape, out.shape),
                              broadcast_strides(y.shape, out.shape), dense_strides(out.shape)});
  add_step(out, {x, y}, true,
           [op, walk](const Frame& f) { apply(op, f.arithmetic, walk, f.in[0], f.in[1], f.out); });
  return out;
}

Tensor Builder::select(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const Shape shape = broadcast(condition.shape, broadcast(a.shape, b.shape));
  Tensor out = allocate(a.dtype, shape);
  add_step(out, {broadcast_to(condition, shape), broadcast_to(a, shape), broadcast_to(b, shape)},
           false, [count = shape.elements()](const Frame& f) {
             parallel_for(count, kElementsPerTask, [&](int64_t begin, int64_t end) {
               for (int64_t i = begin; i < end; ++i) f.out[i] = f.in[f.in[0][i] != 0 ? 1 : 2][i];
             });
           });
  return out;
}

Tensor Builder::reduce(Reduction op, const Tensor& x, const std::vector<int64_t>& axes) {
  std::vector<int64_t> dims = x.shape.dims(), order;
  for (int64_t a = 0; a < x.shape.rank(); ++a) {
    if (std::ranges::binary_search(axes, a)) {
      dims[a] = 1;
    } else {
      order.push_back(a);
    }
  }
  Tensor out = allocate("fp16", Shape(std::move(dims)));
  // Axes that are not neighbours are first moved to the end.
  const bool adjacent = !axes.empty() && axes.back() - axes.front() + 1 == std::ssize(axes);
  order.insert(order.end(), axes.begin(), axes.end());
  const int64_t results = out.shape.elements();
  const int64_t inner =
      adjacent ? axes_between(x.shape, axes.back() + 1, x.shape.rank()).elements() : 1;
  const Around around{results / inner, x.shape.elements() / results, inner};
  add_step(out, {adjacent ? x : transpose(x, order)}, true,
           [op, around](const Frame& f) { emu::reduce(op, f.arithmetic, around, f.in[0], f.out); });
  return out;
}

Tensor Builder::softmax(const Tensor& x) {
  Tensor out = allocate("fp16", x.shape);
  // This is not traced, because softmax is meant to send unlikely entries to 0.
  add_step(out, {x}, false, [rows = x.shape.rows(), length = x.shape.cols()](const Frame& f) {
    emu::softmax(f.arithmetic, rows, length, f.in[0], f.out);
  });
  return out;
}

Tensor Builder::matmul(const Tensor& x, const Tensor& y, bool truncates) {
  if (x.shape[-1] != y.shape[-2]) {
    throw Error("cannot multiply {} by {}; the inner sizes must agree", x.shape.str(),
                y.shape.str());
  }
  const Shape y_batch = axes_between(y.shape, 0, y.shape.rank() - 2);
  const Shape batch = broadcast(axes_between(x.shape, 0, x.shape.rank() - 2), y_batch);
  Product p{batch.elements(), x.shape[-2], x.shape[-1], y.shape[-1], truncates};
  Tensor out = allocate("fp16", with_matrix(batch, p.m, p.n));
  const bool shares_y = y_batch.elements() == 1;
  const std::vector<Tensor> in = {broadcast_to(x, with_matrix(batch, p.m, p.k)),
                                  shares_y ? y : broadcast_to(y, with_matrix(batch, p.k, p.n))};
  if (shares_y) p.m *= std::exchange(p.batch, 1);
  plan_.matmul_flops += p.flops();
  add_step(out, in, true,
           [p](const Frame& f) { multiply_accumulate(f.arithmetic, p, f.in[0], f.in[1], f.out); });
  return out;
}

}  // namespace propane::engine::emu
