// ggml lists a tensor's axes from the innermost, so our [tokens, channels] is its (channels,
// tokens). Activations are fp32.
#include "gpu/ggml/lower.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/attention.h"

namespace propane::gpu {
namespace {

using namespace graph;
using kernels::Matrix;
using Tensor = ggml_tensor*;
using Ids = std::vector<int32_t>;

class Lowering {
 public:
  Lowering(const Graph& graph, const Weights& weights, const Run& run, ggml_backend_dev_t device)
      : graph_(graph), run_(run), device_(device), tensors_(weights.tensors) {}

  Lowered finish() && {
    made_.graph = ggml_new_graph_custom(c_, most_tensors_, false);
    for (const Matrix& cache : run_.caches) {
      const ggml_type type = cache.dtype == DType::kF16 ? GGML_TYPE_F16 : GGML_TYPE_F32;
      made_.caches.push_back(
          ggml_new_tensor_3d(c_, type, cache.stride, run_.slots, cache.rows / run_.slots));
    }
    for (const Node& node : graph_.nodes()) {
      node_ = &node;
      std::visit([&](const auto& op) { add(op); }, node.op);
      if (made_.unsupported) return std::move(made_);
    }
    // An overflow stays in the residual stream, and so reaches whatever is cached last.
    const auto as_cached = [&](Tensor x) {
      return ggml_mean(c_, ggml_cast(c_, ggml_cast(c_, x, made_.caches[0]->type), GGML_TYPE_F32));
    };
    made_.monitor = ggml_add(c_, as_cached(last_cached_[0]), as_cached(last_cached_[1]));
    ggml_set_output(made_.monitor);
    ggml_build_forward_expand(made_.graph, made_.monitor);
    // A backend aborts the process on an op that it lacks.
    for (int i = 0; i < ggml_graph_n_nodes(made_.graph) && !made_.unsupported; ++i) {
      Tensor node = ggml_graph_node(made_.graph, i);
      if (!ggml_backend_dev_supports_op(device_, node)) made_.unsupported = ggml_op_desc(node);
    }
    return std::move(made_);
  }

 private:
  template <class Kind>
  void add(const Kind& op) {
    if constexpr (requires { tensors_[0] = lower(op); }) {
      tensors_[node_->outputs[0]] = lower(op);
    } else if constexpr (requires { lower(op); }) {
      lower(op);
    } else {
      made_.unsupported = Kind::kTraits.name;
    }
  }
  [[nodiscard]] Tensor in(int index) const { return tensors_.at(node_->inputs[index]); }
  [[nodiscard]] int64_t tokens() const { return std::ssize(run_.tokens); }

  Tensor input(ggml_type type, int64_t rows, int64_t cols, decltype(Lowered::Input::write) write) {
    Tensor tensor = ggml_new_tensor_2d(c_, type, cols, rows);
    ggml_set_input(tensor);
    made_.inputs.push_back({tensor, std::move(write)});
    return tensor;
  }
  template <class T>
  Tensor input(ggml_type type, std::vector<T> row) {
    const int64_t cols = std::ssize(row);
    return input(type, 1, cols, [row = std::move(row)](const Matrix& values, const ReadRows&) {
      std::ranges::copy(row, static_cast<T*>(values.data));
    });
  }

  // Ids stay on the host, which also looks up the embeddings.

  [[nodiscard]] Ids positions() const {
    Ids all(tokens());
    std::iota(all.begin(), all.end(), run_.position);
    return all;
  }
  void lower(const Weight& /*op*/) {}
  void lower(const Input& /*op*/) {
    ids_[node_->outputs[0]].assign(run_.tokens.begin(), run_.tokens.end());
  }
  void lower(const Positions& op) {
    for (int32_t& id : ids_[node_->outputs[0]] = positions())
      id = static_cast<int32_t>(std::min<int64_t>(id, op.count - 1));
  }
  void lower(const FindIds& op) {
    for (int32_t& id : ids_[node_->outputs[0]] = ids_.at(node_->inputs[0])) {
      const auto found = std::ranges::find(op.ids, id);
      id = found == op.ids.end() ? -1 : static_cast<int32_t>(found - op.ids.begin());
    }
  }
  Tensor lower(const Embedding& /*op*/) {
    const Parameter* table = graph_.weight(node_->inputs[0]);
    return input(GGML_TYPE_F32, tokens(), table->shape.cols(),
                 [table, ids = ids_.at(node_->inputs[1])](const Matrix& x, const ReadRows& read) {
                   for (int64_t row = 0; row < x.rows; ++row) {
                     if (ids[row] >= 0) read(*table, ids[row], x.row_range(row, 1));
                   }
                 });
  }

  // Without this setting, a GPU may sum in fp16.
  Tensor matmul(Tensor a, Tensor b) {
    Tensor product = ggml_mul_mat(c_, a, b);
    ggml_mul_mat_set_prec(product, GGML_PREC_F32);
    return product;
  }
  Tensor in_heads(Tensor x, int64_t width) {
    return ggml_reshape_3d(c_, x, width, x->ne[0] / width, tokens());
  }
  Tensor join_heads(Tensor x) { return ggml_reshape_2d(c_, x, x->ne[0] * x->ne[1], tokens()); }
  Tensor swap_heads_and_tokens(Tensor x) { return ggml_permute(c_, x, 0, 2, 1, 3); }
  Tensor rows(Tensor x, int64_t first, int64_t count) {
    return ggml_view_2d(c_, x, x->ne[0], count, x->nb[1], first * x->nb[1]);
  }

  Tensor lower(const Linear& /*op*/) { return matmul(in(1), in(0)); }
  Tensor lower(const Add& /*op*/) { return ggml_add(c_, in(0), in(1)); }
  Tensor lower(const Bias& /*op*/) { return ggml_add(c_, in(0), in(1)); }
  Tensor lower(const Mul& /*op*/) { return ggml_mul(c_, in(0), in(1)); }
  Tensor lower(const Scale& op) { return ggml_scale(c_, in(0), op.factor); }
  Tensor lower(const SwiGlu& /*op*/) { return ggml_swiglu_split(c_, in(0), in(1)); }
  Tensor lower(const Gelu& op) {
    return op.exact ? ggml_gelu_erf(c_, in(0)) : ggml_gelu(c_, in(0));
  }
  Tensor lower(const ReluSquared& /*op*/) { return ggml_sqr(c_, ggml_relu(c_, in(0))); }
  Tensor lower(const Center& /*op*/) { return ggml_sub(c_, in(0), ggml_mean(c_, in(0))); }
  Tensor lower(const RmsNorm& op) {
    Tensor normed = ggml_rms_norm(c_, in_heads(in(0), in(1)->ne[0]), op.epsilon);
    return join_heads(ggml_mul(c_, normed, in(1)));
  }
  void lower(const Split& op) {
    Tensor x = in(0);
    for (size_t i = 0, first = 0; i < op.widths.size(); first += op.widths[i++]) {
      tensors_[node_->outputs[i]] =
          ggml_cont(c_, ggml_view_2d(c_, x, op.widths[i], tokens(), x->nb[1], first * x->nb[0]));
    }
  }

  // ggml divides each plain frequency by a factor, which can express any scaling of ours.
  Tensor lower(const Rope& op) {
    const std::vector<float> wanted = op.frequencies();
    Tensor& divisors = rope_divisors_[{op.base, wanted}];
    if (divisors == nullptr) {
      std::vector<float> each = rope_frequencies(op.head_dim, op.base, {});
      std::ranges::transform(each, wanted, each.begin(), std::divides());
      divisors = input(GGML_TYPE_F32, std::move(each));
    }
    if (positions_ == nullptr) positions_ = input(GGML_TYPE_I32, positions());
    return join_heads(ggml_rope_ext(
        c_, in_heads(in(0), op.head_dim), positions_, divisors, static_cast<int>(op.head_dim),
        GGML_ROPE_TYPE_NEOX, /*n_ctx_orig=*/0, static_cast<float>(op.base), /*freq_scale=*/1,
        /*ext_factor=*/0, /*attn_factor=*/1, /*beta_fast=*/0, /*beta_slow=*/0));
  }

  // A view of the sequence's cache as (channels, slots, heads), without the padding of its rows.
  Tensor slots(int cache, int64_t first, int64_t count, int64_t first_head = 0, int64_t heads = 1) {
    Tensor all = made_.caches[cache];
    return ggml_view_3d(c_, all, run_.caches[cache].cols, count, heads, all->nb[1], all->nb[2],
                        first_head * all->nb[2] + (run_.start + first) * all->nb[1]);
  }
  // No edge leads from a write to a later view of the cache. So the write joins the graph at once,
  // and the order of the nodes protects it. Whatever no write needs never joins.
  void append(int cache, Tensor x, int64_t first_head = 0) {
    Tensor heads = swap_heads_and_tokens(in_heads(x, run_.caches[cache].cols));
    Tensor target = slots(cache, run_.position, tokens(), first_head, heads->ne[2]);
    ggml_build_forward_expand(made_.graph, ggml_cpy(c_, heads, target));
    last_cached_ = {x, last_cached_[0] != nullptr ? last_cached_[0] : x};
  }
  void lower(const CacheAppend& op) { append(op.cache, in(0)); }

  // What to add to each query's scores of the slots from `first` to the last token's.
  Tensor mask(int64_t window, int64_t first) {
    Tensor& shared = masks_[window];
    if (shared != nullptr) return shared;
    const int64_t own = run_.position - first;
    const auto write = [=](const Matrix& values, const ReadRows&) {
      for (int64_t row = 0; row < values.rows; ++row) {
        auto* added = static_cast<ggml_fp16_t*>(values.at(row));
        const int64_t begin = kernels::first_visible(own + row, window), end = own + row + 1;
        std::fill(added, added + values.cols, ggml_fp32_to_fp16(-INFINITY));
        std::fill(added + begin, added + end, ggml_fp32_to_fp16(0));
      }
    };
    return shared = input(GGML_TYPE_F16, tokens(), own + tokens(), write);
  }
  Tensor lower(const CachedAttention& op) {
    const int64_t dim = op.of.head_dim, heads = in(1)->ne[0] / dim, window = op.of.mask.window;
    append(op.cache, in(1));
    append(op.cache, in(2), heads);
    const int64_t first = kernels::first_visible(run_.position, window);
    const int64_t count = run_.position + tokens() - first;
    Tensor q = swap_heads_and_tokens(in_heads(in(0), dim));
    Tensor k = slots(op.cache, first, count, 0, heads);
    Tensor v = slots(op.cache, first, count, heads, heads);
    const float scale = 1 / std::sqrt(static_cast<float>(dim));

    Tensor flash = ggml_flash_attn_ext(c_, q, k, v, mask(window, first), scale, 0, 0);
    ggml_flash_attn_ext_set_prec(flash, GGML_PREC_F32);
    // Vulkan's aborts on a view that starts off its alignment, as one may at any row.
    const size_t alignment = ggml_backend_buft_get_alignment(ggml_backend_dev_buffer_type(device_));
    if (k->nb[1] % alignment == 0 && ggml_backend_dev_supports_op(device_, flash))
      return join_heads(flash);

    // Vulkan's matmul assumes that a view's heads lie end to end, which those of a cache do not.
    Tensor scores = matmul(ggml_cont(c_, k), ggml_cont(c_, q));
    Tensor odds = ggml_soft_max_ext(c_, scores, mask(window, first), scale, 0);
    Tensor mixed = matmul(ggml_cont(c_, ggml_transpose(c_, v)), odds);
    return join_heads(ggml_cont(c_, swap_heads_and_tokens(mixed)));
  }

  // Zeros stand for the rows before the sequence's start.
  Tensor lower(const CacheHistory& op) {
    const int64_t wanted = op.shape[0], known = std::min(wanted, run_.position);
    const auto zeros = [&] {
      return input(GGML_TYPE_F32, wanted - known, op.shape[1],
                   [](const Matrix&, const ReadRows&) {});
    };
    if (known == 0) return zeros();
    Tensor kept = ggml_cast(c_, slots(op.cache, run_.position - known, known), GGML_TYPE_F32);
    return known == wanted ? kept : ggml_concat(c_, zeros(), kept, 1);
  }
  Tensor lower(const ShortConv& /*op*/) {
    Tensor x = ggml_concat(c_, in(2), in(0), 1), filter = in(1), sum = nullptr;
    for (int64_t tap = 0; tap < filter->ne[1]; ++tap) {
      Tensor term = ggml_mul(c_, rows(x, tap, tokens()), rows(filter, tap, 1));
      sum = tap == 0 ? term : ggml_add(c_, sum, term);
    }
    return sum;
  }

  // A convolution takes four tensors for each tap, and no other op more than 32.
  [[nodiscard]] size_t count_tensors() const {
    size_t count = 0;
    for (const Node& node : graph_.nodes())
      count += is<ShortConv>(node.op) ? 4 * graph_.type(node.inputs[1]).shape[0] : 32;
    return count;
  }

  const Graph& graph_;
  const Run& run_;
  ggml_backend_dev_t device_;
  std::map<ValueId, Tensor> tensors_;
  std::map<ValueId, Ids> ids_;
  size_t most_tensors_ = count_tensors();
  Lowered made_{make_context(most_tensors_)};
  ggml_context* c_ = made_.context.get();
  const Node* node_ = nullptr;
  std::array<Tensor, 2> last_cached_{};  // The last layer's keys and values are two.
  // The layers share these inputs.
  Tensor positions_ = nullptr;
  std::map<std::pair<double, std::vector<float>>, Tensor> rope_divisors_;
  std::map<int64_t, Tensor> masks_;
};

}  // namespace

ggml_context_ptr make_context(size_t tensors) {
  const size_t bytes =
      tensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(tensors, false);
  return ggml_context_ptr(ggml_init({.mem_size = bytes, .mem_buffer = nullptr, .no_alloc = true}));
}

// Projections are fp16, to which Metal rounds a matmul's operands anyway.
Weights::Weights(const Graph& graph) : context(make_context(graph.nodes().size())) {
  const auto computes = [](const Node& reader) { return !is<Embedding>(reader.op); };
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const Parameter* weight = graph.weight(id);
    if (weight == nullptr || !graph.any_reader(id, computes)) continue;
    const ggml_type type = weight->role == Role::kProjection ? GGML_TYPE_F16 : GGML_TYPE_F32;
    tensors[id] =
        ggml_new_tensor_2d(context.get(), type, weight->shape.cols(), weight->shape.rows());
  }
}

Lowered lower(const Graph& graph, const Weights& weights, const Run& run,
              ggml_backend_dev_t device) {
  return Lowering(graph, weights, run, device).finish();
}

}  // namespace propane::gpu
