// The ops that only move elements.
#include <fmt/ranges.h>

#include <numeric>

#include "base/error.h"
#include "engine/emu/ops/call.h"
#include "mil/slice.h"

namespace propane::engine::emu {
namespace {

struct Cut {
  int64_t first;
  int64_t count;
  int64_t step = 1;
};

std::vector<Cut> whole(const Shape& shape) {
  std::vector<Cut> cuts;
  for (const int64_t size : shape.dims()) cuts.push_back({0, size});
  return cuts;
}

Tensor slice(const Call& c, const Tensor& x, const std::vector<Cut>& cuts) {
  View view{0, dense_strides(x.shape)};
  std::vector<int64_t> dims;
  for (size_t a = 0; a < cuts.size(); ++a) {
    dims.push_back(cuts[a].count);
    view.offset += cuts[a].first * view.strides[a];
    if (cuts[a].count > 1) view.strides[a] *= cuts[a].step;
  }
  Tensor part = c.build.gather(x, Shape(std::move(dims)), view);
  // Apple's compiler slices a constant itself.
  const int64_t offset = cuts.empty() || x.is_constant || x.dtype != "fp16" ? 0 : cuts.back().first;
  const target::Chip& chip = c.context.chip;
  if (offset != 0 && chip.width_slice_overflows) return c.build.unary(Unary::kWidthSlice, part);
  if (offset % 2 != 0 && chip.generation == 3) return c.build.unary(Unary::kOddSlice, part);
  return part;
}

Results slice_op(const Call& c) {
  const Tensor x = c.tensor("x");
  const auto axes = mil::read_slice(c.operation(), c.context.scope);
  if (!axes) throw Error("its bounds must be constants in the text, one for each axis of x");
  const auto steps = c.integers("stride", axes->size(), 1);
  std::vector<Cut> cuts;
  std::vector<int64_t> kept;
  for (const auto& [first, count, squeezed] : *axes) {
    const size_t a = cuts.size();
    const int64_t length = x.shape.dims()[a];
    const auto inside = [&](int64_t i) { return i >= 0 && i < length; };
    if (count < 1 || count > length || !inside(first) || !inside(first + (count - 1) * steps[a])) {
      throw Error("{} elements from {} on do not lie within axis {} of {}", count, first, a,
                  x.shape.str());
    }
    cuts.push_back({first, count, steps[a]});
    if (!squeezed) kept.push_back(count);
  }
  return {slice(c, x, cuts).reshaped(Shape(std::move(kept)))};
}

Results split(const Call& c) {
  const Tensor x = c.tensor("x");
  const int axis = c.axis("axis", x.shape.rank());
  const auto parts = std::ssize(c.operation().results);
  if (!c.has("split_sizes") && !c.has("num_splits")) {
    throw Error("it needs `num_splits` or `split_sizes`");
  }
  if (parts == 0 || c.integer("num_splits", parts) != parts) {
    throw Error("{} results are declared, which is not `num_splits`", parts);
  }
  const auto sizes = c.integers("split_sizes", parts, x.shape[axis] / parts);
  if (std::ranges::min(sizes) < 1 || std::reduce(sizes.begin(), sizes.end()) != x.shape[axis]) {
    throw Error("axis {} of {} does not divide into those {} parts", axis, x.shape.str(), parts);
  }
  std::vector<Cut> cuts = whole(x.shape);
  Results results;
  for (const int64_t size : sizes) {
    cuts[axis].count = size;
    results.push_back(slice(c, x, cuts));
    cuts[axis].first += size;
  }
  return results;
}

Tensor join(Builder& build, const std::vector<Tensor>& parts, int axis, bool interleave) {
  const Shape& first = parts.front().shape;
  int64_t total = 0;
  for (const Tensor& part : parts) {
    if ((interleave ? part.shape : part.shape.with(axis, first[axis])) != first) {
      throw Error("{} and {} cannot be joined on axis {}", first.str(), part.shape.str(), axis);
    }
    total += part.shape[axis];
  }
  Tensor out = build.allocate(parts.front().dtype, first.with(axis, total));
  View view{0, dense_strides(out.shape)};
  const int64_t stride = view.strides[axis];
  if (interleave) view.strides[axis] *= std::ssize(parts);
  for (const Tensor& part : parts) {
    build.scatter(part, out, view);
    view.offset += stride * (interleave ? 1 : part.shape[axis]);
  }
  return out;
}

Results concat(const Call& c) {
  const std::vector<Tensor> parts = c.tensors("values");
  return {join(c.build, parts, c.axis("axis", parts[0].shape.rank()), c.flag("interleave"))};
}

// `axes` is sorted, and counts in the result.
Tensor with_unit_axes(const Tensor& x, const std::vector<int64_t>& axes) {
  std::vector<int64_t> dims = x.shape.dims();
  for (const int64_t axis : axes) dims.insert(dims.begin() + axis, 1);
  return x.reshaped(Shape(std::move(dims)));
}

Results stack(const Call& c) {
  std::vector<Tensor> parts = c.tensors("values");
  const int axis = c.axis("axis", parts[0].shape.rank() + 1);
  for (Tensor& part : parts) part = with_unit_axes(part, {axis});
  return {join(c.build, parts, axis, false)};
}

Results expand_dims(const Call& c) {
  const Tensor x = c.tensor("x");
  const size_t added = c.integers("axes").size();
  if (added > target::kMaxRank) throw Error("`axes` adds more axes than a tensor can have");
  return {with_unit_axes(x, c.axis_set("axes", x.shape.rank() + static_cast<int>(added)))};
}

// An axis that is named but longer than 1 stays, as in coremltools.
Results squeeze(const Call& c) {
  const Tensor x = c.tensor("x");
  const std::vector<int64_t> axes = c.axis_set("axes", x.shape.rank());
  std::vector<int64_t> dims;
  for (int a = 0; a < x.shape.rank(); ++a) {
    if (x.shape[a] != 1 || !std::ranges::binary_search(axes, a)) dims.push_back(x.shape[a]);
  }
  return {x.reshaped(Shape(std::move(dims)))};
}

Results reshape(const Call& c) {
  const Tensor x = c.tensor("x");
  const std::vector<int64_t> asked = c.integers("shape");
  if (asked.size() > target::kMaxRank) throw Error("`shape` has more axes than a tensor can have");
  std::vector<int64_t> dims = asked;
  for (int from_end = 1; from_end <= std::ssize(dims); ++from_end) {
    // 0 copies the size of x's axis that is as far from the end, or is 1 if there is none.
    int64_t& size = dims[dims.size() - from_end];
    if (size == 0) size = from_end <= x.shape.rank() ? x.shape[-from_end] : 1;
  }
  const auto inferred = std::ranges::find(dims, -1);
  if (inferred != dims.end()) *inferred = 1;
  const bool positive = std::ranges::all_of(dims, [](int64_t size) { return size > 0; });
  if (positive && inferred != dims.end()) *inferred = x.shape.elements() / Shape(dims).elements();
  if (!positive || Shape(dims).elements() != x.shape.elements()) {
    throw Error("{} cannot take the shape [{}]", x.shape.str(), fmt::join(asked, ", "));
  }
  return {x.reshaped(Shape(std::move(dims)))};
}

Results transpose(const Call& c) {
  const Tensor x = c.tensor("x");
  const std::vector<int64_t> order = c.axes("perm", x.shape.rank());
  if (std::ssize(order) != x.shape.rank()) {
    throw Error("`perm` must name each axis of {}", x.shape.str());
  }
  return {c.build.transpose(x, order)};
}

Results tile(const Call& c) {
  const Tensor x = c.tensor("x");
  const auto reps = c.integers("reps", x.shape.rank());
  std::vector<int64_t> from, to;
  for (int a = 0; a < x.shape.rank(); ++a) {
    if (reps[a] < 1) throw Error("`reps` must be positive");
    from.insert(from.end(), {1, x.shape[a]});
    to.insert(to.end(), {reps[a], x.shape[a]});
  }
  const Tensor tiled = c.build.broadcast_to(x.reshaped(Shape(from)), Shape(to));
  std::vector<int64_t> dims = x.shape.dims();
  for (size_t a = 0; a < dims.size(); ++a) dims[a] *= reps[a];
  return {tiled.reshaped(Shape(std::move(dims)))};
}

Results pad(const Call& c) {
  const Tensor x = c.fp16("x");
  static_cast<void>(c.word("mode", {"constant"}, "constant"));
  std::vector<int64_t> amounts = c.integers("pad");
  const size_t all = 2 * x.shape.dims().size();
  if (amounts.size() % 2 != 0 || amounts.size() > all ||
      std::ranges::any_of(amounts, [](int64_t amount) { return amount < 0; })) {
    throw Error("`pad` needs two amounts, neither negative, for each of the last axes");
  }
  amounts.insert(amounts.begin(), all - amounts.size(), 0);
  return {c.build.pad(x, amounts, c.scalar("constant_val", 0))};
}

constexpr OpDefinition kOps[] = {
    {"concat", concat},
    {"expand_dims", expand_dims},
    {"identity", [](const Call& c) -> Results { return {c.tensor("x")}; }},
    {"pad", pad},
    {"reshape", reshape},
    {"slice_by_index", slice_op},
    {"slice_by_size", slice_op},
    {"split", split},
    {"squeeze", squeeze},
    {"stack", stack},
    {"tile", tile},
    {"transpose", transpose},
};

}  // namespace

std::span<const OpDefinition> shape_ops() { return kOps; }

}  // namespace propane::engine::emu
