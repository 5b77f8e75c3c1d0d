#include "compiler/lower.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "compiler/baked_math.h"
#include "compiler/cache_math.h"
#include "compiler/engine_math.h"
#include "compiler/scaling.h"
#include "mil/parser.h"
#include "target/cost.h"

namespace propane::compiler {

using namespace graph;

namespace {

using Tensors = std::vector<Tensor>;

// Weights stand to the right of all the rest, which is stacked at column 0: on M1 and M2 a slice
// at any other column turns a magnitude above 4094 into infinity, and only weights stay under that.
Shape pack(const Graph& graph, std::vector<ProgramInput>& inputs) {
  const auto is_weight = [&](const ProgramInput& input) {
    return input.kind == ProgramInput::Kind::kValue && is<Weight>(graph.producing_op(input.value));
  };
  int64_t rows = 0, cols = 0;
  for (ProgramInput& input : inputs) {
    if (is_weight(input)) continue;
    input.row = std::exchange(rows, rows + input.shape.rows());
    cols = std::max(cols, input.shape.cols());
  }
  for (ProgramInput& input : inputs) {
    if (!is_weight(input)) continue;
    input.col = std::exchange(cols, cols + round_up(input.shape.cols(), 64));
    rows = std::max(rows, input.shape.rows());
  }
  return {1, rows, 1, cols};
}

void choose_width(const Baking& baking, BakedMatrix& w) {
  w.mode = std::min(baking.quantize, Quantize::kW8);
  PROPANE_CHECK(w.mode == Quantize::kNone || !w.transposed, "int8 has no backward pass");
  // A tile of a classifier goes as the whole does.
  for (const Calibrated& known : baking.calibration) {
    if (!known.holds(w.offset)) continue;
    w.mode = std::min(baking.quantize, known.mode);
    if (w.mode != Quantize::kNone) w.steering = known.steering;
    if (w.mode != Quantize::kW8A8) continue;
    w.ranges = known.ranges;
    w.boost = 1;  // Each row has a scale of its own.
  }
}

class Lowering {
 public:
  Lowering(const Graph& graph, const std::vector<bool>& gradients, const LowerOptions& options,
           int64_t most_terms)
      : graph_(graph),
        gradients_(gradients),
        options_(options),
        pass_(options.pass),
        builder_(most_terms) {}

  [[nodiscard]] int64_t longest_piece() const { return builder_.longest_piece(); }

  Lowered run(const Region& region) {
    list_inputs(region);
    declare_inputs();
    for (const int index : region.nodes) {
      node_ = &graph_.nodes()[index];
      Tensors in;
      for (const ValueId id : node_->inputs) in.push_back(operand(id));
      const Tensors out = std::visit([&](const auto& op) { return lower(op, in); }, node_->op);
      for (size_t i = 0; i < out.size(); ++i) values_[node_->outputs[i]] = out[i];
    }
    Tensors outputs;
    for (const ValueId id : region.outputs) {
      outputs.push_back(values_.at(id));
      // The host sees the weights' gradients for itself.
      if (gradients_[id] && graph_.shape(id)[0] == kTokens)
        gauge_.watch(values_.at(id), kSafeValue);
    }
    if (const auto reading = gauge_.reading()) {
      outputs.push_back(*reading);
      result_.reports_pressure = true;
    }
    result_.files = builder_.finish(outputs);
    // An op may read an input only for a result that nothing needs.
    for (size_t i = declared_.size(); !options_.packed && i-- > 0;) {
      if (!builder_.was_used(declared_[i])) result_.inputs.erase(result_.inputs.begin() + i);
    }
    return std::move(result_);
  }

 private:
  void list_inputs(const Region& region) {
    using Kind = ProgramInput::Kind;
    for (const ValueId id : region.inputs) {
      result_.inputs.push_back({Kind::kValue, id, engine_shape(graph_.shape(id), pass_)});
    }
    for (const int index : region.nodes) {
      const Node& node = graph_.nodes()[index];
      if (is<CausalSoftmax>(node.op)) {
        const Shape scores = engine_shape(graph_.shape(node.inputs[0]), pass_);
        if (masks_.try_emplace(scores.with(1, 1).dims()).second)
          result_.inputs.push_back({Kind::kMask, node.inputs[0], scores.with(1, 1)});
      } else if (is<Linear, LinearInputGrad>(node.op) && options_.scaling &&
                 !is_baked(node.inputs[1])) {
        result_.bounded.push_back(node.inputs[1]);
      }
    }
    if (!result_.bounded.empty()) {
      const Shape shape{1, std::ssize(result_.bounded), 1, pass_.tokens()};
      result_.inputs.push_back({Kind::kBounds, kNoValue, shape});
    }
  }

  void declare_inputs() {
    if (options_.packed) result_.packed = pack(graph_, result_.inputs);
    const Tensor whole = options_.packed ? builder_.input(*result_.packed) : Tensor{};
    for (const ProgramInput& input : result_.inputs) {
      const Shape flat{1, input.shape.rows(), 1, input.shape.cols()};
      const Tensor tensor =
          options_.packed ? reshape(slice(whole, {0, input.row, 0, input.col}, flat), input.shape)
                          : builder_.input(input.shape);
      declared_.push_back(tensor);
      if (input.kind == ProgramInput::Kind::kValue) values_[input.value] = tensor;
      if (input.kind == ProgramInput::Kind::kMask) masks_[input.shape.dims()] = tensor;
      if (input.kind == ProgramInput::Kind::kBounds) bounds_ = tensor;
    }
  }

  [[nodiscard]] bool is_baked(ValueId id) const { return options_.placement.is_baked(graph_, id); }

  // Empty for a baked matrix, which takes its form from its projection.
  Tensor operand(ValueId id) {
    if (!is_baked(id)) return values_.at(id);
    const auto& weight = std::get<Weight>(graph_.producing_op(id));
    return weight.shape.rank() == 1 ? baked_vector(builder_, weight.offset, weight.shape[0])
                                    : Tensor{};
  }

  [[nodiscard]] bool makes_gradient() const { return gradients_[node_->outputs[0]]; }

  // A forward value that is worked out again was watched the first time.
  Gauge& gauge() { return node_->origin.backward && !makes_gradient() ? unread_ : gauge_; }

  [[nodiscard]] float unboost() const {
    return 1 / (boost_of(graph_, node_->inputs[0], options_.scaling) *
                boost_of(graph_, node_->inputs[1], options_.scaling));
  }

  Tensor baked_projection(Tensor x, bool transpose_w) {
    const ValueId id = node_->inputs[1];
    const auto& weight = std::get<Weight>(graph_.producing_op(id));
    BakedMatrix w{weight.offset, weight.shape[0], weight.shape[1], transpose_w,
                  boost_of(graph_, id, options_.scaling)};
    const float factor = unboost() * w.boost;
    choose_width(options_.placement.options().baking, w);
    return project_baked(x, w, factor / w.boost, options_.scaling, gauge());
  }

  Tensor projection(const Tensors& in, bool transpose_w) {
    if (is_baked(node_->inputs[1])) return baked_projection(in[0], transpose_w);
    std::optional<Tensor> bound;
    if (bounds_) bound = slice(*bounds_, 1, bounds_used_++, 1);
    return project(in[0], in[1], transpose_w, unboost(), bound, gauge());
  }

  // Attention's matmuls have no limiter, which would cost several passes over the scores.
  Tensor watched(Tensor product) {
    gauge().watch(product, makes_gradient() ? kSafeBackwardSum : kSafeForwardSum);
    return product;
  }

  // Folds an activation of as many heads as the scores have.
  [[nodiscard]] Tensor fold_beside(const Tensors& in, bool queries) const {
    const Shape& scores = graph_.shape(node_->inputs[0]);
    const int64_t heads = scores[1] * (queries ? scores[2] : 1);
    return fold_heads(in[1], scores[1], in[1].shape()[1] / heads, pass_);
  }

  Tensors lower(const Linear& /*op*/, const Tensors& in) { return {projection(in, false)}; }
  Tensors lower(const LinearInputGrad& /*op*/, const Tensors& in) { return {projection(in, true)}; }
  Tensors lower(const LinearWeightGrad& /*op*/, const Tensors& in) {
    return {weight_gradient(in[0], in[1], unboost(), options_.scaling, gauge())};
  }
  Tensors lower(const RmsNorm& op, const Tensors& in) {
    return {rms_norm(in[0], in[1], op.epsilon, gauge())};
  }
  Tensors lower(const RmsNormGrad& op, const Tensors& in) {
    const auto [dx, d_gain] = rms_norm_grad(in[0], in[1], op.epsilon, in[2], gauge());
    return {dx, d_gain};
  }
  Tensors lower(const Rope& op, const Tensors& in) { return {rope(in[0], op, pass_)}; }
  static Tensors lower(const SwiGlu& /*op*/, const Tensors& in) { return {swiglu(in[0], in[1])}; }
  static Tensors lower(const SwiGluGrad& /*op*/, const Tensors& in) {
    const auto [d_gate, d_up] = swiglu_grad(in[0], in[1], in[2]);
    return {d_gate, d_up};
  }
  static Tensors lower(const Gelu& /*op*/, const Tensors& in) { return {gelu(in[0])}; }
  static Tensors lower(const GeluGrad& /*op*/, const Tensors& in) {
    return {gelu_grad(in[0], in[1])};
  }
  Tensors lower(const Center& /*op*/, const Tensors& in) { return {center(in[0], gauge())}; }
  static Tensors lower(const Bias& /*op*/, const Tensors& in) { return {add_bias(in[0], in[1])}; }
  static Tensors lower(const BiasGrad& /*op*/, const Tensors& in) { return {bias_grad(in[0])}; }
  static Tensors lower(const Add& /*op*/, const Tensors& in) { return {in[0] + in[1]}; }
  static Tensors lower(const Scale& op, const Tensors& in) { return {in[0] * op.factor}; }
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
    const int64_t key_heads = in[1].shape()[1] / op.head_dim;
    // Scaled first: a pretrained model's unscaled scores can pass the ceiling.
    const Tensor queries = fold_heads(in[0] * op.factor, key_heads, op.head_dim, pass_);
    const Tensor keys = fold_heads(in[1], key_heads, op.head_dim, pass_);
    return {watched(contract(queries, false, keys, true))};
  }
  Tensors lower(const CausalSoftmax& /*op*/, const Tensors& in) {
    return {softmax(in[0] + masks_.at(in[0].shape().with(1, 1).dims()))};
  }
  static Tensors lower(const SoftmaxGrad& /*op*/, const Tensors& in) {
    return {in[0] * (in[1] - reduce("reduce_sum", in[0] * in[1], 3))};
  }
  Tensors lower(const MixKeys& op, const Tensors& in) {
    const float boost = options_.scaling && !makes_gradient() ? kBoost : 1;
    const Tensor mixed = watched(contract(in[0] * boost, false, fold_beside(in, false), false));
    return {unfold_heads(mixed * (op.factor / boost), pass_)};
  }
  Tensors lower(const MixQueries& op, const Tensors& in) {
    const Tensor mixed = watched(contract(in[0], true, fold_beside(in, true), false));
    return {unfold_heads(mixed * op.factor, pass_)};
  }
  Tensors lower(const AttentionBesideCache& /*op*/, const Tensors& in) {
    return {attend_beside_cache({in[0], in[1], in[2], in[3], in[4]}, options_.scaling, gauge()),
            concat(1, {in[1], in[2]})};
  }
  static Tensors lower(const Rotate& /*op*/, const Tensors& in) { return {rotate(in[0], in[1])}; }
  static Tensors lower(const auto& op, const Tensors& /*in*/) {
    PROPANE_BUG("{} was placed on the engine", op.kName);
  }

  const Graph& graph_;
  const std::vector<bool>& gradients_;
  LowerOptions options_;
  PassShape pass_;
  MilBuilder builder_;
  Lowered result_;
  const Node* node_ = nullptr;
  std::map<ValueId, Tensor> values_;
  std::map<std::vector<int64_t>, Tensor> masks_;  // By shape.
  Tensors declared_;
  std::optional<Tensor> bounds_;
  int64_t bounds_used_ = 0;
  Gauge gauge_, unread_;
};

}  // namespace

Shape engine_shape(const Shape& shape, PassShape pass) {
  if (is_scores(shape)) return {1, shape[1] * pass.rows, pass.seq * shape[2], pass.seq};
  if (is_activation(shape)) return {1, shape[1], 1, pass.tokens()};
  if (is_cache(shape)) return {1, shape[0], shape[1], shape[2]};
  return {1, shape.rows(), 1, shape.cols()};
}

Lowered lower(const Graph& graph, const std::vector<bool>& gradients, const Region& region,
              const LowerOptions& options) {
  // A shorter contraction lets the chip hold more rows, and so read the other operand less often,
  // but its pieces must be added up. The cost model weighs the two, over the whole program.
  constexpr int64_t kFewestTerms = 512;
  const auto cost_of = [&](const Lowered& lowered) {
    return target::predict(mil::parse(lowered.files.text), *options.placement.options().chip);
  };
  Lowering first(graph, gradients, options, target::kFastContraction);
  Lowered best = first.run(region);
  if (first.longest_piece() <= kFewestTerms) return best;
  target::Cost least = cost_of(best);
  for (int64_t most = target::kFastContraction / 2;
       most >= kFewestTerms && least.bound == target::Bound::kBandwidth; most /= 2) {
    if (most >= first.longest_piece()) continue;
    Lowered other = Lowering(graph, gradients, options, most).run(region);
    const target::Cost cost = cost_of(other);
    // A smaller gain is not worth the fp16 sums.
    if (cost.predicted_ms > 0.98 * least.predicted_ms) break;
    best = std::move(other);
    least = cost;
  }
  return best;
}

}  // namespace propane::compiler
