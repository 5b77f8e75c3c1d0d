#include "compiler/ane/lower.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "compiler/ane/attention_math.h"
#include "compiler/ane/baked_math.h"
#include "compiler/ane/cache_math.h"
#include "compiler/ane/math.h"
#include "compiler/ane/ranges.h"
#include "compiler/ane/scaling.h"
#include "compiler/placement.h"
#include "target/cost.h"

namespace propane::compiler {

using namespace graph;

namespace {

using Tensors = std::vector<Tensor>;

class Lowering {
 public:
  Lowering(const Graph& graph, const Decisions& decisions, int index, const PeakBounds& known,
           int64_t most_terms)
      : graph_(graph),
        decisions_(decisions),
        batch_(decisions.micro_batch),
        scaling_(decisions.request.scaling),
        builder_(most_terms),
        monitor_(index, binding_.watch),
        ranges_(graph, values_, monitor_, binding_.watch, known) {}

  [[nodiscard]] int64_t longest_piece() const { return builder_.longest_piece(); }

  Lowered run(const Region& region) {
    binding_.watch = {tokens_of(graph_, region, batch_), region.origin.backward};
    const auto is_scores = [&](ValueId id) { return graph_.type(id).kind == Kind::kScores; };
    // The other plans are for a system that refuses something, so they keep the plainest form.
    may_tile_ = decisions_.layers.fused && std::ranges::none_of(region.inputs, is_scores) &&
                std::ranges::none_of(region.outputs, is_scores);
    const std::vector<Port> ports = input_ports(graph_, region, decisions_);
    Tensors declared;
    for (const Port& port : ports) declared.push_back(declare(port));
    for (const int index : region.nodes) lower_node(graph_.nodes()[index]);

    Tensors outputs;
    for (const ValueId id : region.outputs) {
      if (is_narrow(graph_, id, decisions_)) {
        binding_.narrow[id] = monitor_.carry(values_.at(id));
        continue;
      }
      binding_.outputs.push_back(id);
      outputs.push_back(values_.at(id));
    }
    if (const std::optional<Tensor> readings = monitor_.output()) {
      binding_.monitor = readings->shape();
      outputs.push_back(*readings);
    }
    ProgramFiles files = builder_.finish(outputs);
    // An op may read an operand only for a result that nothing needs.
    for (size_t i = 0; i < ports.size(); ++i) {
      if (builder_.was_used(declared[i])) binding_.inputs.push_back(ports[i]);
    }
    return {std::move(files), binding_, ranges_.measured()};
  }

 private:
  Tensor declare(const Port& port) {
    const Tensor whole = builder_.input(port.shape);
    for (const Operand& operand : port.operands) {
      const Shape flat{1, operand.shape.rows(), 1, operand.shape.cols()};
      const Tensor tensor =
          port.kind == Port::Kind::kOwn
              ? whole
              : reshape(slice(whole, {0, operand.row, 0, operand.col}, flat), operand.shape);
      if (operand.kind == Operand::Kind::kValue) values_[operand.value] = tensor;
      if (operand.transposed) transposed_.insert(operand.value);
      if (operand.kind == Operand::Kind::kMask) masks_[operand.softmax] = tensor;
      if (operand.kind == Operand::Kind::kScales) ranges_.set_scales(tensor);
    }
    return whole;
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
    const size_t checks = binding_.watch.checks.size();
    const Tensors out = std::visit(lower_op, node.op);
    // A forward value that is computed again was checked the first time.
    if (node.origin.backward && !result().gradient) binding_.watch.checks.resize(checks);
    if (result().kind == Kind::kScores) {
      tiles_[node.outputs[0]] = out;
      values_[node.outputs[0]] = out[0];
      return;
    }
    for (size_t i = 0; i < out.size(); ++i) {
      values_[node.outputs[i]] =
          reshape(out[i], engine_shape(graph_.type(node.outputs[i]), batch_));
    }
  }

  // Scores that come through a port are one tile.
  Tiles tiles(int index) {
    const ValueId id = node_->inputs[index];
    return tiles_.try_emplace(id, Tiles{values_.at(id)}).first->second;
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
  Bound peak(int index) { return ranges_.peak(node_->inputs[index]); }

  // This factor takes the product of the first two inputs to the result's prescale.
  [[nodiscard]] float product_factor() const {
    return result().prescale / (input(0).prescale * input(1).prescale);
  }

  Tensor projection(const Tensors& in, bool transposed) {
    const ValueId x = node_->inputs[0], id = node_->inputs[1];
    const Parameter& weight = *graph_.weight(id);
    const bool baked = is_baked(graph_, id, decisions_);
    BakedMatrix w = baked_matrix(id);
    w.transposed = transposed;
    if (baked) w.format = decisions_.request.int8.format_on_engine(weight);
    PROPANE_CHECK(w.format.mode == Quantize::kNone || !transposed, "int8 has no backward pass");
    const float factor = product_factor();
    if (w.format.mode == Quantize::kW8A8) {
      // Each row has a scale of its own, in place of the prescale.
      const float prescale = std::exchange(w.prescale, 1);
      return project_in_int8(in[0], w, factor * prescale, monitor_);
    }

    if (!transposed) monitor_.require(ranges_.norm(id, &Norms::largest), kFinite);
    const auto times_w = [&](Tensor t) {
      return baked ? project_baked(t, w)
                   : project(t, in[1], transposed != transposed_.contains(id), !is_large(weight));
    };
    const std::optional<Bound> length = ranges_.length(x);
    // A sum over an adapter's rank has so few terms that it needs no scale.
    const bool is_thin = weight.role == (transposed ? Role::kAdapterA : Role::kAdapterB);
    if (scaling_ && !length && !is_thin) {
      const Tensor scale = ranges_.token_scale(x, id, transposed);
      return times_w(in[0] / scale) * (scale * factor);
    }
    // Only the absolute error of logits and of an adapter's addend matters, which the floor hardly
    // adds to. So they do without the weight's prescale, and have that much more range.
    const bool is_absolute = scaling_ && !transposed && (is_thin || result().kind == Kind::kLogits);
    const float early = is_absolute ? 1 / kPrescale : 1;
    // No column is longer than the whole matrix.
    const double lines = transposed ? std::sqrt(static_cast<double>(w.rows)) : 1;
    const Bound sum =
        length ? *length * ranges_.norm(id, &Norms::longest_row) * lines
               : peak(0) * ranges_.norm(id, transposed ? &Norms::column_sum : &Norms::row_sum);
    monitor_.require(sum * early, kSafeSum);
    return times_w(in[0] * early) * (factor / early);
  }

  // The length of a normed token is a fair bound on its peak, unless the gain is large.
  Bound peak_of_operand(ValueId x) {
    constexpr double kFairLength = 64;
    const std::optional<Bound> length = ranges_.length(x);
    if (!length) return ranges_.peak(x);
    const Peaks& peaks = decisions_.request.peaks;
    const auto gain = peaks.find(graph_.weight(graph_.maker(x).inputs[1])->name);
    return gain == peaks.end() || gain->second * length->factor <= kFairLength ? *length
                                                                               : ranges_.peak(x);
  }

  // A bias or a gain can make a few channels far larger than a projection alone leaves them.
  [[nodiscard]] bool has_uneven_channels(ValueId id) const {
    const Node& maker = graph_.maker(id);
    const bool passes_on = is<Rope>(maker.op) || is<Rotate>(maker.op) || is<Split>(maker.op);
    return passes_on ? has_uneven_channels(maker.inputs[0]) : !is<Linear>(maker.op);
  }

  // Attention's gradients have no fair bound, so their sums are watched with room to spare.
  Tensor watched(Tensor product, float factor) {
    const ValueId id = node_->outputs[0];
    values_[id] = product * factor;
    monitor_.require(ranges_.peak(id) * (1 / factor), kSafeBackwardSum);
    return values_[id];
  }

  Tensors lower(const Linear& /*op*/, const Tensors& in) { return {projection(in, false)}; }
  Tensors lower(const LinearInputGrad& /*op*/, const Tensors& in) { return {projection(in, true)}; }
  Tensors lower(const LinearWeightGrad& op, const Tensors& in) {
    // A's gradient comes through B, which starts from zero.
    if (scaling_ && op.of == Role::kAdapterA) {
      const Tensor scale = ranges_.row_scale(node_->inputs[0], node_->inputs[1]);
      return {weight_gradient(in[0] / scale, in[1]) * (scale * product_factor())};
    }
    monitor_.require(peak(0) * peak_of_operand(node_->inputs[1]), kSafeSum, true);
    // B's input may be small too, and has so few channels that scaling them costs nothing.
    if (scaling_ && op.of == Role::kAdapterB) {
      const Tensor scale = ranges_.row_scale(node_->inputs[1], node_->inputs[0]);
      return {weight_gradient(in[0], in[1] / scale) * as_vector(scale * product_factor())};
    }
    return {weight_gradient(in[0], in[1]) * product_factor()};
  }
  Tensors lower(const RowScaledWeightGrad& /*op*/, const Tensors& in) {
    const Tensor scale = ranges_.row_scale(node_->inputs[0], node_->inputs[1]);
    return {weight_gradient(in[0] / scale, in[1]), as_vector(scale * product_factor())};
  }
  Tensors lower(const Rms& op, const Tensors& in) {
    const float epsilon = op.epsilon * input(0).prescale * input(0).prescale;
    return {rms(in[0], op.width, epsilon, monitor_)};
  }
  static Tensors lower(const RmsNorm& /*op*/, const Tensors& in) {
    return {rms_norm(in[0], in[1], in[2])};
  }
  Tensors lower(const RmsNormGrad& /*op*/, const Tensors& in) {
    const auto [dx, d_gain] = rms_norm_grad(in[0], in[1], in[2], in[3], monitor_);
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
    const auto [dx, d_filter] = short_conv_grad({in[0], in[1], gates, batch_}, in[2]);
    monitor_.require(peak(2) * peak(0).of_any_token(), kFinite);
    return {dx, d_filter};
  }
  Tensors lower(const SwiGluSlopes& /*op*/, const Tensors& in) {
    const auto [y, slopes] =
        swiglu(in[0] * (-1 / input(0).prescale), in[1] * (-1 / input(1).prescale));
    return {y * result().prescale, slopes * -graph_.type(node_->outputs[1]).prescale};
  }
  Tensors lower(const ApplySlopes& /*op*/, const Tensors& in) {
    const auto [d_gate, d_up] = apply_slopes(in[0], in[1] * product_factor());
    return {d_gate, d_up};
  }
  // The two forms of GELU differ by less than the engine's tables err, so it has only one.
  static Tensors lower(const Gelu& /*op*/, const Tensors& in) { return {gelu(in[0])}; }
  static Tensors lower(const GeluGrad& /*op*/, const Tensors& in) {
    return {gelu_grad(in[0], in[1])};
  }
  static Tensors lower(const ReluSquared& /*op*/, const Tensors& in) {
    const Tensor positive = binary("maximum", in[0], 0.0F);
    return {positive * positive};
  }
  static Tensors lower(const ReluSquaredGrad& /*op*/, const Tensors& in) {
    return {binary("maximum", in[0], 0.0F) * 2.0F * in[1]};
  }
  Tensors lower(const Center& /*op*/, const Tensors& in) { return {center(in[0], monitor_)}; }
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
  Tensors lower(const Split& op, const Tensors& in) {
    Tensors parts;
    int64_t begin = 0;
    for (const int64_t width : op.widths) {
      const float factor = graph_.type(node_->outputs[parts.size()]).prescale / input(0).prescale;
      parts.push_back(slice(in[0], 1, std::exchange(begin, begin + width), width) * factor);
    }
    return parts;
  }
  Tiles lower(const Scores& op, const Tensors& in) {
    // The queries are scaled first, since a pretrained model's unscaled scores can overflow.
    const Tensor queries = in[0] * (op.factor * product_factor());
    const int64_t key_heads = result().shape[0];
    if (result().gradient) {
      const Tensor by_head =
          reshape(queries, {1, result().shape.elements(), op.head_dim, batch_.tokens()});
      monitor_.require(monitor_.read(reduce("reduce_l1_norm", by_head, 2)) * peak(1).of_any_token(),
                       kSafeSum);
    } else {
      watch_scores(queries, in[1], key_heads, has_uneven_channels(node_->inputs[1]), monitor_);
    }
    const std::vector<int64_t> ends =
        may_tile_ ? tile_ends(result(), batch_, *decisions_.chip) : std::vector{batch_.seq};
    return score(queries, in[1], key_heads, ends, batch_);
  }
  Tiles lower(const Softmax& op, const Tensors& /*in*/) {
    return masked_softmax(tiles(0), masks_.at(op));
  }
  Tiles lower(const SoftmaxGrad& /*op*/, const Tensors& /*in*/) {
    PROPANE_CHECK(product_factor() == 1, "the softmax's gradient passes its prescale on");
    return softmax_grad(tiles(0), tiles(1));
  }
  Tensors lower(const MixKeys& op, const Tensors& in) {
    const float factor = op.factor * product_factor();
    if (result().gradient) return {watched(mix_keys(tiles(0), in[1], batch_), factor)};
    const float lift = scaling_ ? kPrescale : 1;
    monitor_.require(peak(1) * lift, kSafeSum);  // The probabilities add up to 1.
    return {mix_keys(tiles(0), in[1] * lift, batch_) * (factor / lift)};
  }
  Tensors lower(const MixQueries& op, const Tensors& in) {
    return {watched(mix_queries(tiles(0), in[1], batch_), op.factor * product_factor())};
  }
  Tensors lower(const AttentionBesideCache& op, const Tensors& in) {
    return {attend_beside_cache({in[0], in[1], in[2], in[3], in[4]}, op.of.mask, batch_, scaling_,
                                monitor_),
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
  Binding binding_;
  const Node* node_ = nullptr;
  std::map<ValueId, Tensor> values_;
  std::map<ValueId, Tiles> tiles_;
  bool may_tile_ = false;
  std::set<ValueId> transposed_;
  std::map<Softmax, Tensor> masks_;
  Monitor monitor_;
  Ranges ranges_;
};

}  // namespace

Lowered lower(const Graph& graph, const Region& region, const Decisions& decisions, int index,
              const PeakBounds& known) {
  // A shorter contraction lets the chip hold more rows, and so read the other operand less often,
  // but its pieces must be added up. The cost model weighs the two, over the whole program.
  constexpr int64_t kFewestTerms = 512;
  Lowering first(graph, decisions, index, known, target::kFastContraction);
  Lowered best = first.run(region);
  if (first.longest_piece() <= kFewestTerms) return best;
  target::Cost least = target::predict(*best.files.tree, *decisions.chip);
  for (int64_t most = target::kFastContraction / 2;
       most >= kFewestTerms && least.bound == target::Bound::kBandwidth; most /= 2) {
    if (most >= first.longest_piece()) continue;
    Lowered other = Lowering(graph, decisions, index, known, most).run(region);
    const target::Cost cost = target::predict(*other.files.tree, *decisions.chip);
    // A smaller gain is not worth the fp16 sums.
    if (cost.predicted_ms > 0.98 * least.predicted_ms) break;
    best = std::move(other);
    least = cost;
  }
  return best;
}

}  // namespace propane::compiler
