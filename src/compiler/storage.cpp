#include "compiler/storage.h"

#include <algorithm>

#include "base/error.h"
#include "base/int8_layout.h"
#include "compiler/host_int8.h"
#include "compiler/lower.h"
#include "compiler/scaling.h"

namespace propane::compiler {

using namespace graph;

// bf16 is for what only matmuls and their neighbours touch: the residual stream stays wide.
DType Storage::dtype_of(ValueId id) const {
  if (is<Positions, FindIds>(graph_.producing_op(id))) return DType::kI32;
  const bool wide =
      id == graph_.result || is<Embedding, Add, CrossEntropy>(graph_.producing_op(id)) ||
      std::ranges::any_of(graph_.consumers(id),
                          [&](int reader) { return is<Add>(graph_.nodes()[reader].op); });
  return wide ? DType::kF32 : operands_;
}

View Storage::layout(ValueId id, Space space, int64_t offset, DType dtype) const {
  const Shape& shape = graph_.shape(id);
  const Shape sized = is_activation(shape) ? shape.with(0, schedule_.pass.tokens())
                                           : engine_shape(shape, schedule_.pass);
  return {space, 0, offset, dtype, sized.rows(), sized.cols(), sized.cols()};
}

View Storage::add_buffer(ValueId id, DType dtype) {
  View view = layout(id, Space::kArena, 0, dtype);
  const auto element_bytes = static_cast<int64_t>(size_of(dtype));
  // Rows a multiple of 1 KiB apart fall in few sets of the cache, and a column evicts itself.
  if (view.cols * element_bytes % 1024 == 0) view.stride += 64 / element_bytes;
  view.index = static_cast<int>(schedule_.buffers.size());
  schedule_.buffers.push_back({static_cast<size_t>(view.rows * view.stride * element_bytes)});
  return view;
}

int Storage::add_surface(const Shape& shape, bool lasting) {
  schedule_.surfaces.push_back({shape, lasting});
  return static_cast<int>(schedule_.surfaces.size()) - 1;
}

View Storage::place_frozen(ValueId id) {
  DType matrices = operands_ == DType::kBF16 ? operands_ : frozen_dtype_;
  if (quantizes_) matrices = quantized_dtype(graph_, placement_, id, matrices);
  const DType dtype = graph_.shape(id).rank() == 1 ? DType::kF32 : matrices;
  const auto element_bytes = static_cast<int64_t>(size_of(dtype));
  const View view = layout(id, Space::kFrozen, schedule_.frozen_bytes / element_bytes, dtype);
  schedule_.frozen_bytes += is_int8(view) ? int8_layout::size_bytes(view.rows, view.cols)
                                          : round_up(view.rows * view.cols * element_bytes, 64);
  return view;
}

int Storage::mirror_of(ValueId id, bool on_engine) {
  const auto& weight = std::get<Weight>(graph_.producing_op(id));
  std::vector<Mirror>& mirrors = schedule_.mirrors;
  for (int i = 0; i < std::ssize(mirrors); ++i) {
    const Mirror& known = mirrors[i];
    if (known.frozen != weight.frozen || on_engine != (known.to.space == Space::kSurface)) continue;
    const int64_t size = known.to.rows * known.to.cols;
    if (known.offset == weight.offset && size == weight.shape.elements()) return i;
    PROPANE_CHECK(known.offset + size <= weight.offset ||
                      weight.offset + weight.shape.elements() <= known.offset,
                  "the weights at {} need two working copies", weight.offset);
  }
  Mirror mirror{.offset = weight.offset, .frozen = weight.frozen};
  if (on_engine) {
    mirror.to = schedule_.view_of(add_surface(engine_shape(weight.shape, schedule_.pass), true));
    mirror.factor = boost_of(graph_, id, scaling_);
  } else {
    mirror.to = weight.frozen ? place_frozen(id)
                              : layout(id, Space::kNarrowWeights, weight.offset, operands_);
  }
  mirrors.push_back(mirror);
  return static_cast<int>(mirrors.size()) - 1;
}

View Storage::place_on_host(ValueId id) {
  if (host_.contains(id)) return host_[id];
  for (const int index : graph_.consumers(id)) {
    const Node& reader = graph_.nodes()[index];
    if (const auto* accumulate = std::get_if<Accumulate>(&reader.op)) {
      View view = layout(id, Space::kGradients, accumulate->offset, DType::kF32);
      const int64_t end = view.offset + view.rows * view.cols;
      const auto before = written_.lower_bound(end);
      view.first_write = before == written_.begin() || std::prev(before)->second <= view.offset;
      if (view.first_write) written_[view.offset] = end;
      return host_[id] = view;
    }
    if (is<AddChannels>(reader.op) && reader.inputs[0] == id) {
      return host_[id] = place_on_host(reader.outputs[0]);
    }
    if (is<Concat>(reader.op) && !placement_.on_engine(graph_, reader) &&
        dtype_of(id) == dtype_of(reader.outputs[0])) {
      int64_t col = 0;
      for (size_t i = 0; reader.inputs[i] != id; ++i) col += graph_.shape(reader.inputs[i]).cols();
      const View whole = place_on_host(reader.outputs[0]);
      return host_[id] = whole.part(0, col, whole.rows, graph_.shape(id).cols());
    }
  }
  return host_[id] = add_buffer(id, dtype_of(id));
}

bool Storage::take_over(ValueId id, ValueId spent) {
  if (host_.contains(id) || !host_.contains(spent) || host_[spent].space != Space::kArena) {
    return false;
  }
  for (ValueId whole = spent;;) {
    if (graph_.consumers(whole).size() != 1) return false;
    const Node& maker = graph_.nodes()[graph_.producer(whole)];
    if (is<Concat>(maker.op)) return false;  // Its parts may have readers of their own.
    if (!is<Split>(maker.op)) break;
    whole = maker.inputs[0];
  }
  // A part of a Concat has a better place, and the residual stream must not become narrow.
  if (std::ranges::any_of(graph_.consumers(id), [&](int reader) {
        const Op& op = graph_.nodes()[reader].op;
        return is<Concat>(op) || (is<Add>(op) && host_[spent].dtype != DType::kF32);
      })) {
    return false;
  }
  host_[id] = host_[spent];
  return true;
}

int Storage::place_on_engine(ValueId id) {
  return surfaces_[id] = add_surface(engine_shape(graph_.shape(id), schedule_.pass), false);
}

View Storage::on_host(ValueId id) {
  if (host_.contains(id)) return host_[id];
  const Op& op = graph_.producing_op(id);
  if (const auto* weight = std::get_if<Weight>(&op)) {
    if (weight->frozen) return schedule_.mirrors[mirror_of(id, false)].to;
    return layout(id, Space::kWeights, weight->offset, DType::kF32);
  }
  if (const auto* input = std::get_if<Input>(&op)) {
    const bool tokens = input->kind == Input::Kind::kTokenIds;
    return layout(id, tokens ? Space::kTokenIds : Space::kTargetIds, 0, DType::kI32);
  }
  const View to = place_on_host(id);
  schedule_.steps.emplace_back(
      Copy{schedule_.view_of(surfaces_.at(id)), to, 1, is_activation(graph_.shape(id))});
  return to;
}

View Storage::gemm_operand(ValueId id) {
  const View view = on_host(id);
  // GEMM widens a narrow weight as it goes.
  if (view.dtype == operands_ || view.space == Space::kFrozen) return view;
  if (view.space == Space::kWeights) return schedule_.mirrors[mirror_of(id, false)].to;
  if (!narrowed_.contains(id)) {
    narrowed_[id] = add_buffer(id, operands_);
    schedule_.steps.emplace_back(Copy{view, narrowed_[id]});
  }
  return narrowed_[id];
}

int Storage::on_engine(ValueId id) {
  if (surfaces_.contains(id)) return surfaces_[id];
  if (is<Weight>(graph_.producing_op(id))) return schedule_.mirrors[mirror_of(id, true)].to.index;
  const int surface = place_on_engine(id);
  if (is_cache(graph_.shape(id))) {
    schedule_.surfaces[surface].lasting = true;
    schedule_.surfaces[surface].cache_layer = std::get<Input>(graph_.producing_op(id)).layer;
    return surface;
  }
  schedule_.steps.emplace_back(Copy{host_.at(id), schedule_.view_of(surface),
                                    boost_of(graph_, id, scaling_),
                                    is_activation(graph_.shape(id))});
  return surface;
}

int Storage::mask(const Shape& shape) {
  for (const Mask& known : schedule_.masks) {
    if (schedule_.surfaces[known.surface].shape == shape) return known.surface;
  }
  schedule_.masks.push_back({add_surface(shape, true), shape.rows() / shape.cols()});
  return schedule_.masks.back().surface;
}

int Storage::bounds(const Shape& shape, const std::vector<ValueId>& weights) {
  Bounds made{add_surface(shape, true)};
  for (const ValueId id : weights) made.mirrors.push_back(mirror_of(id, true));
  schedule_.bounds.push_back(made);
  return made.surface;
}

}  // namespace propane::compiler
