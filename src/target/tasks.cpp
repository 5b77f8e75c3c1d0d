#include "target/tasks.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>
#include <unordered_map>

#include "mil/dataflow.h"
#include "mil/scope.h"
#include "mil/values.h"
#include "target/constants.h"
#include "target/product.h"

namespace propane::target {
namespace {

using mil::Operand;
using mil::Operation;

constexpr double kHalfBytes = 2;
// Published GEMMs fit this size on M5 too, whose working set is larger.
constexpr double kTileBytes = 1 << 21;

// These ops change addresses, or are folded into the task before or after them.
constexpr std::string_view kViews[] = {
    "cast",       "crop",    "dequantize",     "expand_dims",   "flatten2d", "identity", "quantize",
    "read_state", "reshape", "slice_by_index", "slice_by_size", "split",     "squeeze",
};

double elements(const mil::Type& type) {
  return static_cast<double>(mil::tensor_shape(type).elements());
}

int64_t height(const Shape& shape) { return shape.rank() < 2 ? 1 : shape[-2]; }

// The kind of a task decides what can fuse into it.
enum class Kind { kProduct, kElementwise, kReduction, kCopy };

struct Draft {
  Task task;
  Kind kind;
  double result_bytes;
  double channels = 0;     // A product takes a factor and a bias for each of these.
  bool has_table = false;  // Only a scalar factor can follow an activation.
  bool is_spilled = false;
  bool writes_port = false;
};

// A value that is not constant, as it lies on the chip or in memory.
struct Tensor {
  std::optional<size_t> task;  // It has none if it is read from a port.
  std::string_view port;       // This names the port, or the slice of one.
  double elements = 0;
  double element_bytes = kHalfBytes;
  // A matmul runs as a convolution, so its x and its result lie with their last two axes swapped.
  // A `transpose` only turns this flag, and data moves when an op needs the other layout.
  bool is_transposed = false;
  bool can_fuse = false;  // One op reads it, and nothing else needs the task's result.
};

class Former {
 public:
  Former(const mil::Function& function, const Chip& chip)
      : function_(function),
        chip_(chip),
        scope_(function),
        flow_(function),
        constants_(chip),
        outputs_(function.outputs.begin(), function.outputs.end()) {}

  std::vector<Task> form() {
    for (const Operation& op : function_.operations) {
      op_ = &op;
      if (flow_.is_constant(op)) {
        constants_.define(op);
      } else if (flow_.is_live(op)) {
        define_results(lower());
      }
    }
    op_ = nullptr;
    for (const std::string& name : function_.outputs) write_port(Operand(name));
    std::vector<Task> tasks;
    for (Draft& draft : drafts_) {
      if (draft.is_spilled && !draft.writes_port)
        draft.task.work.scratch_bytes += draft.result_bytes;
      tasks.push_back(std::move(draft.task));
    }
    return tasks;
  }

 private:
  // Adds the tasks of `op_`, and returns its result.
  Tensor lower() {
    const Operation& op = *op_;
    std::vector<const Operand*> inputs;
    mil::for_each_operand(op, [&](const Operand& operand) {
      if (!flow_.is_constant(operand)) inputs.push_back(&operand);
    });
    if (inputs.empty()) return {};
    if (const std::optional<Product> product = as_product(op, scope_)) return multiply(*product);
    if (op.op == "scaled_dot_product_attention") return attend();
    if (op.op == "concat" || op.op == "stack") return join(inputs);
    const Tensor x = tensor(*inputs[0]);
    if (std::ranges::count(kViews, op.op) != 0) return view(x);
    if (op.op == "transpose") return transpose(x);
    if (op.op == "softmax") return softmax(x, is_last_axis(*inputs[0]) != x.is_transposed);
    if (op.op == "layer_norm" || op.op == "instance_norm") return normalize(x);
    if (op.op.starts_with("reduce_")) return reduce(x);
    return inputs.size() == 1 && fuse(x) ? x : elementwise(inputs);
  }

  Tensor multiply(const Product& product) {
    const bool is_baked = flow_.is_constant(*product.y);
    const bool is_matmul = !op_->op.starts_with("conv");
    // M1 runs each product of a batch as tasks of its own.
    const bool runs_apart = chip_.generation == 1 && !is_baked;
    const bool needs_layout = is_matmul && (is_baked || product.rows > 16);
    const bool flips_x = scope_.integer(*op_, "transpose_x") == 1;
    const bool flips_y = scope_.integer(*op_, "transpose_y") == 1;
    std::vector<Tensor> operands;
    if (!flow_.is_constant(*product.x)) {
      const double tasks = runs_apart ? product.count : 1;
      operands.push_back(is_matmul && !needs_layout
                             ? tensor(*product.x)
                             : laid_out(*product.x, is_matmul && !flips_x, tasks));
    }
    if (!is_baked) operands.push_back(laid_out(*product.y, flips_y));

    Tensor result = add(Kind::kProduct, operands, result_elements());
    result.is_transposed = is_matmul;
    drafts_.back().channels = product.columns;
    Work& work = last_work();
    work.vector_elements = result.elements;
    const bool int8 = chip_.doubles_int8 && is_int8(*product.x) && is_int8(*product.y);
    (int8 ? work.int8_flops : work.fp16_flops) = product.flops();
    (has_slow_weight(product, chip_) ? work.slow_weight_bytes : work.weight_bytes) =
        fetch_constants();
    work.surface_bytes += reread_bytes(product);
    if (runs_apart) work.tasks = product.count * std::ceil(product.rows / 128);
    if (is_baked && is_matmul && product.rows >= 256)
      work.tasks = std::ceil(elements(*scope_.type(*product.y)) / (1 << 19));
    return result;
  }

  // The chip holds a tile of one operand, the largest power of two of rows that fits, while the
  // whole of the other streams past it.
  [[nodiscard]] double reread_bytes(const Product& product) const {
    const double row_bytes = kHalfBytes * std::max(static_cast<double>(product.contraction), 1.0);
    const double tile = std::exp2(std::floor(std::log2(std::max(kTileBytes / row_bytes, 1.0))));
    const auto again = [&](const Operand& operand, double other_rows) {
      const double bytes = flow_.is_constant(operand)
                               ? constants_.bytes(operand)
                               : elements(*scope_.type(operand)) * kHalfBytes;
      return std::max(std::ceil(other_rows / tile) - 1, 0.0) * bytes;
    };
    return std::min(again(*product.x, product.columns), again(*product.y, product.rows));
  }

  // The fused op is published to take as long as its parts.
  Tensor attend() {
    const Operand* query = mil::find_operand(*op_, "query");
    const Operand* key = mil::find_operand(*op_, "key");
    const Operand* value = mil::find_operand(*op_, "value");
    if (query == nullptr || key == nullptr || value == nullptr) return {};
    const Shape& queries = scope_.type(*query)->shape;
    const Shape& values = scope_.type(*value)->shape;
    const double count = static_cast<double>(queries.rows()) * static_cast<double>(height(values));
    const auto product = [&](const Tensor& x, const Tensor& y, double size, int64_t head_dim) {
      Tensor result = add(Kind::kProduct, {{x, y}}, size);
      result.is_transposed = true;
      last_work().vector_elements = size;
      last_work().fp16_flops = 2 * count * static_cast<double>(head_dim);
      return result;
    };
    const Tensor q = laid_out(*query, true);
    Tensor scores = product(q, laid_out(*key, true), count, queries.cols());
    if (const Operand* mask = mil::find_operand(*op_, "attn_mask")) {
      scores = add(Kind::kElementwise, {{scores, tensor(*mask)}}, count);
      broadcast(*mask, Shape{}, scores);
    }
    const Tensor weights = softmax(scores, false);
    return product(weights, laid_out(*value, false), result_elements(), values.cols());
  }

  Tensor softmax(Tensor x, bool along_width) {
    if (along_width) x = add(Kind::kCopy, {{x}}, x.elements);
    add(Kind::kReduction, {{x}}, 0);
    const Tensor exponentials = add(Kind::kElementwise, {{x}}, x.elements);
    add(Kind::kReduction, {{exponentials}}, 0);
    last_work().tasks += 1;  // The reciprocal is a task.
    return add(Kind::kElementwise, {{exponentials}}, x.elements);
  }

  Tensor normalize(const Tensor& x) {
    add(Kind::kReduction, {{x}}, 0);
    add(Kind::kReduction, {{x}}, 0);
    const Tensor result = add(Kind::kElementwise, {{x}}, x.elements);
    last_work().weight_bytes = fetch_constants();
    return result;
  }

  Tensor reduce(const Tensor& x) {
    Draft* before = x.can_fuse ? &drafts_[*x.task] : nullptr;
    if (before == nullptr || before->kind != Kind::kElementwise || before->has_table)
      return {.task = add(Kind::kReduction, {{x}}, result_elements()).task, .can_fuse = true};
    before->kind = Kind::kReduction;
    before->result_bytes = result_elements() * kHalfBytes;
    return {.task = x.task, .can_fuse = true};
  }

  // Folds an op with no other variable operand into the task that computes x, if that can take it.
  bool fuse(const Tensor& x) {
    if (!x.can_fuse || x.elements != result_elements()) return false;
    Draft& before = drafts_[*x.task];
    const std::string& op = op_->op;
    const Operand* y = mil::find_operand(*op_, "y");
    if (y == nullptr) {
      if (before.has_table || (before.kind != Kind::kProduct && before.kind != Kind::kReduction))
        return false;
      before.has_table = true;
    } else {
      const Operand* constant = flow_.is_constant(*y) ? y : mil::find_operand(*op_, "x");
      const double size = constant == nullptr ? 0 : elements(*scope_.type(*constant));
      const bool scales = op == "mul" || (op == "real_div" && constant == y);
      const bool is_affine = (scales || op == "add" || op == "sub") && !before.has_table;
      const bool fuses = size == 1 ? scales || is_affine : is_affine && size == before.channels;
      if (!fuses) return false;
    }
    before.task.work.weight_bytes += fetch_constants();
    return true;
  }

  Tensor elementwise(std::span<const Operand* const> inputs) {
    const Operation& op = *op_;
    const double size = result_elements();
    Tensor result = add(Kind::kElementwise, aligned(inputs, size), size);
    const Operand* y = mil::find_operand(op, "y");
    drafts_.back().has_table = y == nullptr;
    Work& work = last_work();
    work.weight_bytes = fetch_constants();
    if (op.op == "einsum") {
      // In each equation that MIL allows, the last axis of the first value is summed over.
      const mil::Type* first = scope_.type(op, "values");
      if (first != nullptr) work.fp16_flops = 2 * size * static_cast<double>(first->shape.cols());
    } else if (op.op == "pow") {
      work.tasks += 2;
      work.vector_elements *= 3;
    } else if (op.op == "real_div" && y != nullptr && !flow_.is_constant(*y)) {
      work.tasks += 1;
      work.vector_elements += elements(*scope_.type(*y));
    }
    if (y != nullptr && !op.results.empty()) {
      mil::for_each_operand(op, [&](const Operand& operand) {
        broadcast(operand, op.results[0].type.shape, result);
      });
    }
    return result;
  }

  // Charges the last task for repeating an operand that is smaller than its result.
  void broadcast(const Operand& operand, const Shape& shape, const Tensor& result) {
    const mil::Type& type = *scope_.type(operand);
    if (elements(type) <= 1 || elements(type) >= result.elements) return;
    Work& work = last_work();
    if (type.shape.cols() == 1) {
      if (!tensor(operand).task) work.tasks += 1;  // A reduction leaves its result ready for this.
      return;
    }
    work.tasks += 1;
    // Layer norms over the last axis are published to be this slow on M4 and M5, but not before.
    const bool is_slow = chip_.generation >= 4 && height(type.shape) == 1 && height(shape) > 1 &&
                         !result.is_transposed;
    (is_slow ? work.row_broadcast_elements : work.vector_elements) += result.elements;
  }

  Tensor join(std::span<const Operand* const> inputs) {
    Tensor result = add(Kind::kCopy, aligned(inputs, 0), result_elements());
    last_work().tasks = static_cast<double>(inputs.size());
    last_work().weight_bytes = fetch_constants();
    result.can_fuse = false;
    return result;
  }

  Tensor view(Tensor x) {
    if (op_->op == "quantize" && x.can_fuse) {
      x.element_bytes = 1;
      drafts_[*x.task].result_bytes = x.elements;
    }
    return x;
  }

  [[nodiscard]] Tensor transpose(Tensor x) const {
    const std::optional<std::vector<int64_t>> order = scope_.integers(*op_, "perm");
    if (order && !order->empty() && order->back() != -1 && order->back() != std::ssize(*order) - 1)
      x.is_transposed = !x.is_transposed;
    return x;
  }

  // Gives all operands of at least this size one layout. The smaller ones are only broadcast.
  std::vector<Tensor> aligned(std::span<const Operand* const> inputs, double size) {
    const auto is_whole = [&](const Operand* input) { return tensor(*input).elements >= size; };
    const bool is_transposed = std::ranges::all_of(inputs, [&](const Operand* input) {
      return !is_whole(input) || tensor(*input).is_transposed;
    });
    std::vector<Tensor> tensors;
    std::set<std::string_view> seen;
    for (const Operand* input : inputs) {
      if (!seen.insert(std::get<std::string>(*input)).second) continue;
      tensors.push_back(is_whole(input) ? laid_out(*input, is_transposed) : tensor(*input));
    }
    return tensors;
  }

  // Returns the operand in that layout. Its readers share one transposed copy.
  Tensor laid_out(const Operand& operand, bool is_transposed, double tasks = 1) {
    const Tensor x = tensor(operand);
    if (x.is_transposed == is_transposed || flow_.is_constant(operand)) return x;
    const auto [copy, is_new] = copies_.try_emplace(std::get<std::string>(operand));
    if (is_new) {
      copy->second = add(Kind::kCopy, {{x}}, x.elements);
      copy->second.is_transposed = is_transposed;
      drafts_.back().task.op = "transpose";
      last_work().tasks = tasks;
      std::swap(last_work().vector_elements, last_work().transposed_elements);
    }
    return copy->second;
  }

  // Adds a task, whose result has the layout of its largest operand.
  Tensor add(Kind kind, std::span<const Tensor> operands, double size) {
    Draft draft{.task = {.op = "identity", .line = function_.location.line},
                .kind = kind,
                .result_bytes = size * kHalfBytes};
    if (op_ != nullptr) draft.task = {.op = op_->op, .line = op_->location.line};
    Work& work = draft.task.work;
    Tensor largest;
    for (const Tensor& operand : operands) {
      read(operand, work);
      if (operand.elements > largest.elements) largest = operand;
    }
    work.tasks = 1;
    work.vector_elements = std::max(size, largest.elements);
    drafts_.push_back(std::move(draft));
    return {.task = drafts_.size() - 1,
            .elements = size,
            .is_transposed = largest.is_transposed,
            .can_fuse = true};
  }

  void read(const Tensor& x, Work& work) {
    const double bytes = x.elements * x.element_bytes;
    if (!x.task) {
      if (fetched_.insert(x.port).second || !fits(x.elements * kHalfBytes))
        work.surface_bytes += bytes;
    } else if (!fits(drafts_[*x.task].result_bytes)) {
      drafts_[*x.task].is_spilled = true;
      work.scratch_bytes += bytes;
    }
  }

  void write_port(const Operand& output) {
    Tensor x = tensor(output);
    // A product can write its result in either layout.
    if (!x.task || drafts_[*x.task].kind != Kind::kProduct) x = laid_out(output, false);
    Draft& draft = drafts_[x.task ? *x.task : *add(Kind::kCopy, {{x}}, x.elements).task];
    draft.task.work.surface_bytes += surface_bytes(*scope_.type(output));
    draft.writes_port = true;
  }

  void define_results(const Tensor& whole) {
    for (const mil::Variable& result : op_->results) {
      Tensor part = whole;
      part.elements = elements(result.type);
      const bool is_slice = whole.elements > part.elements;
      if (is_slice) part.port = result.name;
      part.can_fuse &= !is_slice && flow_.uses(result.name) == 1 && !outputs_.contains(result.name);
      tensors_[result.name] = part;
    }
  }

  // A constant gives an empty tensor, since fetch_constants() charges it.
  [[nodiscard]] Tensor tensor(const Operand& operand) const {
    if (flow_.is_constant(operand)) return {};
    const mil::Variable& variable = *scope_.variable(std::get<std::string>(operand));
    if (const auto found = tensors_.find(variable.name); found != tensors_.end())
      return found->second;
    const double size = elements(variable.type);
    return {.port = variable.name,
            .elements = size,
            .element_bytes = surface_bytes(variable.type) / std::max(size, 1.0)};
  }

  double fetch_constants() {
    double bytes = 0;
    mil::for_each_operand(*op_,
                          [&](const Operand& operand) { bytes += constants_.fetch(operand); });
    return bytes;
  }

  [[nodiscard]] bool is_int8(const Operand& operand) const {
    if (flow_.is_constant(operand)) return constants_.is_int8(operand);
    const Operation* producer = scope_.producer_of(operand);
    return producer != nullptr && producer->op == "dequantize";
  }

  [[nodiscard]] bool is_last_axis(const Operand& x) const {
    const int64_t axis = scope_.integer(*op_, "axis").value_or(-1);
    return axis == -1 || axis == scope_.type(x)->shape.rank() - 1;
  }

  [[nodiscard]] bool fits(double bytes) const {
    return bytes <= static_cast<double>(chip_.working_set_bytes);
  }

  [[nodiscard]] double result_elements() const {
    return op_->results.empty() ? 0 : elements(op_->results[0].type);
  }

  Work& last_work() { return drafts_.back().task.work; }

  const mil::Function& function_;
  const Chip& chip_;
  mil::Scope scope_;
  mil::Dataflow flow_;
  Constants constants_;
  std::set<std::string_view> outputs_;
  const Operation* op_ = nullptr;  // It is null while the outputs are written.
  std::vector<Draft> drafts_;
  std::unordered_map<std::string_view, Tensor> tensors_;
  std::unordered_map<std::string, Tensor> copies_;
  std::set<std::string_view> fetched_;
};

}  // namespace

std::vector<Task> form_tasks(const mil::Function& function, const Chip& chip) {
  return Former(function, chip).form();
}

double surface_bytes(const mil::Type& type) {
  if (type.kind == mil::Type::Kind::kState) return surface_bytes(type.members[0]);
  if (type.kind != mil::Type::Kind::kTensor) return 0;
  const double row = mil::size_bytes(mil::tensor_type(type.dtype, {type.shape.cols()}));
  return static_cast<double>(type.shape.rows()) * std::ceil(row / kRowAlignmentBytes) *
         kRowAlignmentBytes;
}

}  // namespace propane::target
