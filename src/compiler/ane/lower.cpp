#include "compiler/ane/lower.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "compiler/ane/baked_math.h"
#include "compiler/ane/cache_math.h"
#include "compiler/ane/math.h"
#include "compiler/ane/scaling.h"
#include "compiler/placement.h"
#include "target/cost.h"

namespace propane::compiler {

using namespace graph;

namespace {

using Tensors = std::vector<Tensor>;

// Weights stand to the right of all the rest, which is stacked at column 0: on M1 and M2 a slice
// at any other column turns a magnitude above 4094 into infinity, and only weights stay under that.
Shape pack(const Graph& graph, std::vector<Port>& inputs) {
  const auto is_weight = [&](const Port& input) {
    return input.kind == Port::Kind::kValue && graph.weight(input.value) != nullptr;
  };
  int64_t rows = 0, cols = 0;
  for (Port& input : inputs) {
    if (is_weight(input)) continue;
    input.row = std::exchange(rows, rows + input.shape.rows());
    cols = std::max(cols, input.shape.cols());
  }
  for (Port& input : inputs) {
    if (!is_weight(input)) continue;
    input.col = std::exchange(cols, cols + round_up(input.shape.cols(), 64));
    rows = std::max(rows, input.shape.rows());
  }
  return {1, rows, 1, cols};
}

class Lowering {
 public:
  Lowering(const Graph& graph, const Decisions& decisions, int64_t most_terms)
      : graph_(graph),
        decisions_(decisions),
        batch_(decisions.micro_batch),
        scaling_(decisions.request.scaling),
        builder_(most_terms) {}

  [[nodiscard]] int64_t longest_piece() const { return builder_.longest_piece(); }

  Lowered run(const Region& region) {
    const bool packed = decisions_.plan_of(graph_.nodes()[region.nodes.front()].origin).packed;
    list_inputs(region);
    declare_inputs(packed);
    for (const int index : region.nodes) lower_node(graph_.nodes()[index]);
    Tensors outputs;
    for (const ValueId id : region.outputs) {
      outputs.push_back(values_.at(id));
      // The host measures a weight's gradient itself, but only after it has undone the prescale.
      const Type& type = graph_.type(id);
      const bool host_measures =
          type.prescale == 1 && (type.kind == Kind::kMatrix || type.kind == Kind::kPerChannel);
      if (type.gradient && !host_measures) monitor_.watch(outputs.back(), kSafeValue);
    }
    if (const auto reading = monitor_.reading()) {
      outputs.push_back(*reading);
      ports_.has_monitor = true;
    }
    ProgramFiles files = builder_.finish(outputs);
    // An op may read an input only for a result that nothing needs.
    for (size_t i = declared_.size(); !packed && i-- > 0;) {
      if (!builder_.was_used(declared_[i])) ports_.inputs.erase(ports_.inputs.begin() + i);
    }
    return {std::move(files), std::move(ports_)};
  }

 private:
  void list_inputs(const Region& region) {
    for (const ValueId id : region.inputs) {
      ports_.inputs.push_back({Port::Kind::kValue, id, engine_shape(graph_.type(id), batch_)});
    }
    for (const int index : region.nodes) {
      const Node& node = graph_.nodes()[index];
      if (const auto* softmax = std::get_if<Softmax>(&node.op)) {
        if (!masks_.try_emplace(*softmax).second) continue;
        const Shape shape = engine_shape(graph_.type(node.inputs[0]), batch_).with(1, 1);
        ports_.inputs.push_back({Port::Kind::kMask, kNoValue, shape, *softmax});
      } else if (node.traits().category == Category::kProjection && scaling_ &&
                 !is_baked(graph_, node.inputs[1], decisions_)) {
        ports_.bounded.push_back(node.inputs[1]);
      }
    }
    if (!ports_.bounded.empty()) {
      const bool is_head = graph_.nodes()[region.nodes.front()].origin.role == BlockRole::kHead;
      const Shape shape{1, std::ssize(ports_.bounded), 1,
                        is_head ? batch_.losses() : batch_.tokens()};
      ports_.inputs.push_back({Port::Kind::kBounds, kNoValue, shape});
    }
  }

  void declare_inputs(bool packed) {
    if (packed) ports_.packed = pack(graph_, ports_.inputs);
    const Tensor whole = packed ? builder_.input(*ports_.packed) : Tensor{};
    for (const Port& input : ports_.inputs) {
      const Shape flat{1, input.shape.rows(), 1, input.shape.cols()};
      const Tensor tensor =
          packed ? reshape(slice(whole, {0, input.row, 0, input.col}, flat), input.shape)
                 : builder_.input(input.shape);
      declared_.push_back(tensor);
      if (input.kind == Port::Kind::kValue) values_[input.value] = tensor;
      if (input.kind == Port::Kind::kMask) masks_[input.softmax] = tensor;
      if (input.kind == Port::Kind::kBounds) bounds_ = tensor;
    }
  }

  void lower_node(const Node& node) {
    node_ = &node;
    Tensors in;
    for (const ValueId id : node.inputs) {
      const Tensor x = operand(id);
      const float wanted = graph_.type(id).gradient ? result().prescale : 1;
      in.push_back(node.traits().has(kRescales) ? x : x * (wanted / graph_.type(id).prescale));
    }
    const auto lower_op = [&]<class T>(const T& op) -> Tensors {
      if constexpr (T::kTraits.needs_host() || T::kTraits.has(kComposite)) {
        PROPANE_BUG("{} was placed on the engine", T::kTraits.name);
      } else {
        return lower(op, in);
      }
    };
    const Tensors out = std::visit(lower_op, node.op);
    for (size_t i = 0; i < out.size(); ++i) values_[node.outputs[i]] = out[i];
  }

  [[nodiscard]] BakedMatrix baked_matrix(ValueId id) const {
    const Parameter& weight = *graph_.weight(id);
    return {weight.offset, weight.shape.rows(), weight.shape.cols(), false,
            graph_.type(id).prescale};
  }

  // It is empty for a baked matrix, which takes its form from its projection.
  Tensor operand(ValueId id) {
    if (!is_baked(graph_, id, decisions_)) return values_.at(id);
    return graph_.type(id).kind == Kind::kPerChannel ? baked_channels(builder_, baked_matrix(id))
                                                     : Tensor{};
  }

  [[nodiscard]] const Type& input(int index) const { return graph_.type(node_->inputs[index]); }
  [[nodiscard]] const Type& result() const { return graph_.type(node_->outputs[0]); }

  // A forward value that is computed again was watched the first time.
  OverflowMonitor& monitor() {
    return node_->origin.backward && !result().gradient ? unread_ : monitor_;
  }

  // This factor takes the product of the first two inputs to the result's prescale.
  [[nodiscard]] float product_factor() const {
    return result().prescale / (input(0).prescale * input(1).prescale);
  }

  Tensor projection(const Tensors& in, bool transpose_w) {
    const ValueId id = node_->inputs[1];
    if (!is_baked(graph_, id, decisions_)) {
      std::optional<Tensor> bound;
      if (bounds_) bound = slice(*bounds_, 1, bounds_used_++, 1);
      return project(in[0], in[1], transpose_w, product_factor(), bound, monitor());
    }
    BakedMatrix w = baked_matrix(id);
    w.transposed = transpose_w;
    w.format = decisions_.request.int8.format_on_engine(*graph_.weight(id));
    PROPANE_CHECK(w.format.mode == Quantize::kNone || !transpose_w, "int8 has no backward pass");
    float factor = product_factor();
    // Under kW8A8 each row has a scale of its own, in place of the prescale.
    if (w.format.mode == Quantize::kW8A8) factor *= std::exchange(w.prescale, 1);
    return project_baked(in[0], w, factor, scaling_, monitor());
  }

  // Attention's matmuls have no token scales, which would cost several sweeps over the scores.
  Tensor watched(Tensor product) {
    monitor().watch(product, result().gradient ? kSafeBackwardSum : kSafeForwardSum);
    return product;
  }

  // Folds the second input, an activation, to match the scores that are the first.
  [[nodiscard]] Tensor fold_beside(const Tensors& in, bool queries) const {
    const Shape& scores = input(0).shape;
    const int64_t heads = queries ? scores.elements() : scores[0];
    return fold_heads(in[1], scores[0], in[1].shape()[1] / heads, batch_);
  }

  Tensors lower(const Linear& /*op*/, const Tensors& in) { return {projection(in, false)}; }
  Tensors lower(const LinearInputGrad& /*op*/, const Tensors& in) { return {projection(in, true)}; }
  Tensors lower(const LinearWeightGrad& /*op*/, const Tensors& in) {
    return {weight_gradient(in[0], in[1], product_factor(), scaling_, monitor())};
  }
  [[nodiscard]] float scaled_epsilon(float epsilon) const {
    return epsilon * input(0).prescale * input(0).prescale;
  }
  Tensors lower(const RmsNorm& op, const Tensors& in) {
    return {rms_norm(in[0], in[1], scaled_epsilon(op.epsilon), monitor())};
  }
  Tensors lower(const RmsNormGrad& op, const Tensors& in) {
    const auto [dx, d_gain] =
        rms_norm_grad(in[0], in[1], scaled_epsilon(op.epsilon), in[2], monitor());
    const float carried = input(2).prescale * input(1).prescale / input(0).prescale;
    return {dx * (result().prescale / carried), d_gain};
  }
  Tensors lower(const Rope& op, const Tensors& in) { return {rope(in[0], op, batch_)}; }
  Tensors lower(const ShortConv& /*op*/, const Tensors& in) {
    const auto extra = [&](Kind kind) {
      return in.size() > 2 && input(2).kind == kind ? in[2] : Tensor{};
    };
    return {short_conv({in[0], in[1], extra(Kind::kActivation), batch_}, extra(Kind::kTable))};
  }
  Tensors lower(const ShortConvGrad& /*op*/, const Tensors& in) {
    const Tensor gates = in.size() > 3 ? in[3] : Tensor{};
    const auto [dx, d_filter] = short_conv_grad({in[0], in[1], gates, batch_}, in[2], monitor());
    return {dx, d_filter};
  }
  static Tensors lower(const SwiGlu& /*op*/, const Tensors& in) { return {swiglu(in[0], in[1])}; }
  static Tensors lower(const SwiGluGrad& /*op*/, const Tensors& in) {
    const auto [d_gate, d_up] = swiglu_grad(in[0], in[1], in[2]);
    return {d_gate, d_up};
  }
  static Tensors lower(const Gelu& /*op*/, const Tensors& in) { return {gelu(in[0])}; }
  static Tensors lower(const GeluGrad& /*op*/, const Tensors& in) {
    return {gelu_grad(in[0], in[1])};
  }
  Tensors lower(const Center& /*op*/, const Tensors& in) { return {center(in[0], monitor())}; }
  static Tensors lower(const Bias& /*op*/, const Tensors& in) { return {add_bias(in[0], in[1])}; }
  static Tensors lower(const BiasGrad& /*op*/, const Tensors& in) { return {bias_grad(in[0])}; }
  Tensors lower(const Add& /*op*/, const Tensors& in) {
    const Tensor a = in[0] * (result().prescale / input(0).prescale);
    return {a + in[1] * (result().prescale / input(1).prescale)};
  }
  static Tensors lower(const Mul& /*op*/, const Tensors& in) { return {in[0] * in[1]}; }
  Tensors lower(const Scale& op, const Tensors& in) {
    return {in[0] * (op.factor * result().prescale / input(0).prescale)};
  }
  static Tensors lower(const Concat& /*op*/, const Tensors& in) { return {concat(1, in)}; }
  static Tensors lower(const Split& op, const Tensors& in) {
    Tensors parts;
    int64_t begin = 0;
    for (const int64_t width : op.widths) {
      parts.push_back(slice(in[0], 1, std::exchange(begin, begin + width), width));
    }
    return parts;
  }
  Tensors lower(const Scores& op, const Tensors& in) {
    const int64_t key_heads = result().shape[0];
    // The queries are scaled first, since a pretrained model's unscaled scores can overflow.
    const Tensor queries = fold_heads(in[0] * op.factor, key_heads, op.head_dim, batch_);
    const Tensor keys = fold_heads(in[1], key_heads, op.head_dim, batch_);
    return {watched(contract(queries, false, keys, true))};
  }
  Tensors lower(const Softmax& op, const Tensors& in) { return {softmax(in[0] + masks_.at(op))}; }
  static Tensors lower(const SoftmaxGrad& /*op*/, const Tensors& in) {
    return {in[0] * (in[1] - reduce("reduce_sum", in[0] * in[1], 3))};
  }
  Tensors lower(const MixKeys& op, const Tensors& in) {
    const float prescale = scaling_ && !result().gradient ? kPrescale : 1;
    const Tensor mixed = watched(contract(in[0] * prescale, false, fold_beside(in, false), false));
    return {unfold_heads(mixed * (op.factor / prescale), batch_)};
  }
  Tensors lower(const MixQueries& op, const Tensors& in) {
    const Tensor mixed = watched(contract(in[0], true, fold_beside(in, true), false));
    return {unfold_heads(mixed * op.factor, batch_)};
  }
  Tensors lower(const AttentionBesideCache& op, const Tensors& in) {
    return {
        attend_beside_cache({in[0], in[1], in[2], in[3], in[4]}, op.of.mask, scaling_, monitor()),
        concat(1, {in[1], in[2]})};
  }
  static Tensors lower(const Rotate& op, const Tensors& in) {
    return {rotate(in[0], in[1], op.inverse)};
  }

  const Graph& graph_;
  const Decisions& decisions_;
  MicroBatch batch_;
  bool scaling_;
  MilBuilder builder_;
  Ports ports_;
  const Node* node_ = nullptr;
  std::map<ValueId, Tensor> values_;
  std::map<Softmax, Tensor> masks_;
  Tensors declared_;
  std::optional<Tensor> bounds_;
  int64_t bounds_used_ = 0;
  OverflowMonitor monitor_, unread_;
};

}  // namespace

Shape engine_shape(const Type& type, MicroBatch batch) {
  const Shape& shape = type.shape;
  switch (type.kind) {
    case Kind::kIds:
    case Kind::kActivation:
    case Kind::kLogits: return {1, shape[0], 1, batch.tokens_of(type)};
    case Kind::kScores: return {1, shape[0] * batch.rows, batch.seq * shape[1], batch.seq};
    case Kind::kKeyMask: return {1, 1, batch.tokens() * shape[0], shape[1]};
    case Kind::kTable: return {1, 1, shape[0], shape[1]};
    case Kind::kCache: return {1, shape[0], shape[1], shape[2]};
    case Kind::kMatrix:
    case Kind::kTokenTable:
    case Kind::kPerChannel: break;
  }
  return {1, shape.rows(), 1, shape.cols()};
}

Lowered lower(const Graph& graph, const Region& region, const Decisions& decisions) {
  // A shorter contraction lets the chip hold more rows, and so read the other operand less often,
  // but its pieces must be added up. The cost model weighs the two, over the whole program.
  constexpr int64_t kFewestTerms = 512;
  Lowering first(graph, decisions, target::kFastContraction);
  Lowered best = first.run(region);
  if (first.longest_piece() <= kFewestTerms) return best;
  target::Cost least = target::predict(*best.files.tree, *decisions.chip);
  for (int64_t most = target::kFastContraction / 2;
       most >= kFewestTerms && least.bound == target::Bound::kBandwidth; most /= 2) {
    if (most >= first.longest_piece()) continue;
    Lowered other = Lowering(graph, decisions, most).run(region);
    const target::Cost cost = target::predict(*other.files.tree, *decisions.chip);
    // A smaller gain is not worth the fp16 sums.
    if (cost.predicted_ms > 0.98 * least.predicted_ms) break;
    best = std::move(other);
    least = cost;
  }
  return best;
}

}  // namespace propane::compiler
