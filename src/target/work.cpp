#include "target/work.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>
#include <unordered_map>

#include "base/error.h"
#include "mil/dataflow.h"
#include "mil/scope.h"
#include "mil/values.h"
#include "target/product.h"

namespace propane::target {
namespace {

using mil::Operand;
using mil::Operation;

constexpr double kHalfBytes = 2;

// These ops change addresses, or are folded into the op before or after them.
constexpr std::string_view kFreeOps[] = {
    "cast",     "concat",   "dequantize", "expand_dims",    "flatten2d",
    "identity", "quantize", "reshape",    "slice_by_index", "slice_by_size",
    "split",    "squeeze",  "stack",
};
// These ops sweep their input twice for statistics, and once to apply them.
constexpr std::string_view kThreeSweepOps[] = {"softmax", "layer_norm", "instance_norm"};

double elements(const mil::Type& type) { return static_cast<double>(type.shape.elements()); }

// Every innermost row of a surface is padded.
double surface_bytes(const mil::Type& type) {
  if (type.kind == mil::Type::Kind::kState) return surface_bytes(type.members[0]);
  if (type.kind != mil::Type::Kind::kTensor) return 0;
  const double row = mil::size_bytes(mil::tensor_type(type.dtype, {type.shape.cols()}));
  return static_cast<double>(type.shape.rows()) * std::ceil(row / kRowAlignmentBytes) *
         kRowAlignmentBytes;
}

class Counter {
 public:
  Counter(const mil::Function& function, const Chip& chip, std::string_view source_name)
      : function_(function),
        chip_(chip),
        source_name_(source_name),
        scope_(function),
        flow_(function) {}

  Work count() {
    for (const mil::Variable& input : function_.inputs) {
      require_sizes(input);
      work_.surface_bytes += surface_bytes(input.type);
    }
    for (const Operation& op : function_.operations) {
      for (const mil::Variable& result : op.results) require_sizes(result);
      mil::for_each_operand(op, [&](const Operand& operand) {
        if (const auto* name = std::get_if<std::string>(&operand)) defined(*name, op.location);
      });
      if (flow_.is_constant(op)) {
        note_constant(op);
      } else if (flow_.is_live(op)) {
        count(op);
      }
    }
    for (const std::string& name : function_.outputs)
      work_.surface_bytes += surface_bytes(defined(name, function_.location).type);
    return work_;
  }

 private:
  // A constant as it lies in memory.
  struct Stored {
    const mil::Value* source = nullptr;  // This is its largest part.
    double bytes = 0;
    bool is_int8 = false;
  };

  void count(const Operation& op) {
    const std::optional<Product> product = as_product(op, scope_);
    if (product) count(*product);
    if (op.op == "einsum") count_einsum(op);
    if (op.op == "scaled_dot_product_attention") count_attention(op);
    double largest = op.results.empty() ? 0 : elements(op.results[0].type);
    mil::for_each_operand(op, [&](const Operand& operand) {
      largest = std::max(largest, elements(*scope_.type(operand)));
      work_.weight_bytes += first_read(stored(operand));
    });
    if (product || std::ranges::count(kFreeOps, op.op) != 0) return;
    const int sweeps = std::ranges::count(kThreeSweepOps, op.op) != 0 ? 3 : 1;
    work_.vector_elements += sweeps * largest;
    if (!fits(largest * kHalfBytes)) work_.surface_bytes += (sweeps - 1) * largest * kHalfBytes;
  }

  void count(const Product& product) {
    const bool int8 = chip_.doubles_int8 && is_int8(*product.x) && is_int8(*product.y);
    (int8 ? work_.int8_flops : work_.fp16_flops) += product.flops();

    // The chip holds a tile of one operand while the whole of the other streams past it.
    const double tile = tile_rows(static_cast<double>(product.contraction));
    const double x_again = std::max(std::ceil(product.columns / tile) - 1, 0.0);
    const double y_again = std::max(std::ceil(product.rows / tile) - 1, 0.0);
    work_.surface_bytes += std::min(x_again * bytes(*product.x), y_again * bytes(*product.y));

    double& weight_bytes =
        has_slow_weight(product, chip_) ? work_.slow_weight_bytes : work_.weight_bytes;
    // A weight that several products share is fetched once, if it can stay on the chip.
    for (const Operand* operand : {product.x, product.y}) {
      const Stored constant = stored(*operand);
      const double first = first_read(constant);
      weight_bytes += fits(constant.bytes) ? first : constant.bytes;
    }
  }

  // In each equation that MIL allows, the last axis of the first value is summed over.
  void count_einsum(const Operation& op) {
    const mil::Type* first = scope_.type(op, "values");
    if (first == nullptr || op.results.empty()) return;
    work_.fp16_flops += 2 * elements(op.results[0].type) * static_cast<double>(first->shape.cols());
  }

  void count_attention(const Operation& op) {
    const mil::Type* query = scope_.type(op, "query");
    const mil::Type* value = scope_.type(op, "value");
    if (query == nullptr || value == nullptr || value->shape.rank() < 2) return;
    const double scores =
        static_cast<double>(query->shape.rows()) * static_cast<double>(value->shape[-2]);
    work_.fp16_flops += 2 * scores * static_cast<double>(query->shape.cols() + value->shape.cols());
    work_.vector_elements += 3 * scores;
  }

  // Returns the largest power of two of rows that fits the working set.
  [[nodiscard]] double tile_rows(double contraction) const {
    const double rows =
        static_cast<double>(chip_.working_set_bytes) / (kHalfBytes * std::max(contraction, 1.0));
    return std::exp2(std::floor(std::log2(std::max(rows, 1.0))));
  }

  [[nodiscard]] bool fits(double size_bytes) const {
    return size_bytes <= static_cast<double>(chip_.working_set_bytes);
  }

  [[nodiscard]] double bytes(const Operand& operand) const {
    return flow_.is_constant(operand) ? stored(operand).bytes
                                      : elements(*scope_.type(operand)) * kHalfBytes;
  }

  [[nodiscard]] bool is_int8(const Operand& operand) const {
    if (flow_.is_constant(operand)) return stored(operand).is_int8;
    const Operation* producer = scope_.producer_of(operand);
    return producer != nullptr && producer->op == "dequantize";
  }

  void note_constant(const Operation& op) {
    Stored largest;
    double total = 0;
    const auto add = [&](const Stored& part) {
      total += part.bytes;
      if (part.bytes > largest.bytes) largest = part;
    };
    mil::for_each_operand(op, [&](const Operand& operand) { add(stored(operand)); });
    for (const mil::Attribute& attribute : op.attributes) add(stored(attribute.value));
    const bool compressed = op.op.starts_with("constexpr_") && chip_.streams_int8;
    for (const mil::Variable& result : op.results) {
      stored_[result.name] = {largest.source, compressed ? total : mil::size_bytes(result.type),
                              largest.is_int8};
    }
  }

  static Stored stored(const mil::Value& value) {
    if (value.type.dtype == "string") return {};
    return {&value, mil::size_bytes(value.type),
            value.type.dtype == "int8" || value.type.dtype == "uint8"};
  }

  [[nodiscard]] Stored stored(const Operand& operand) const {
    if (const auto* value = std::get_if<mil::Value>(&operand)) return stored(*value);
    const auto found = stored_.find(std::get<std::string>(operand));
    return found == stored_.end() ? Stored{} : found->second;
  }

  // Returns the constant's bytes, or 0 if an earlier op has fetched it.
  double first_read(const Stored& constant) {
    if (constant.source == nullptr) return 0;
    if (!seen_values_.insert(constant.source).second) return 0;
    const auto* blob = std::get_if<mil::BlobRef>(&constant.source->data);
    if (blob != nullptr && !seen_blobs_.emplace(blob->offset, blob->path).second) return 0;
    return constant.bytes;
  }

  void require_sizes(const mil::Variable& variable) const {
    const mil::Type& type = variable.type;
    if (mil::is_static(type.kind == mil::Type::Kind::kState ? type.members[0].shape : type.shape))
      return;
    fail(variable.location,
         mil::quote(variable.name) +
             " has a size of `?`, so its cost is unknown; give every axis a size");
  }

  const mil::Variable& defined(const std::string& name, mil::Location location) const {
    const mil::Variable* variable = scope_.variable(name);
    if (variable == nullptr)
      fail(location, mil::quote(name) + " is not defined; see `propane mil check`");
    return *variable;
  }

  [[noreturn]] void fail(mil::Location location, const std::string& cause) const {
    throw Error("{}:{}:{}: {}", source_name_, location.line, location.column, cause);
  }

  const mil::Function& function_;
  const Chip& chip_;
  std::string_view source_name_;
  mil::Scope scope_;
  mil::Dataflow flow_;
  std::unordered_map<std::string_view, Stored> stored_;
  std::set<const mil::Value*> seen_values_;
  std::set<std::tuple<uint64_t, std::string_view>> seen_blobs_;
  Work work_;
};

}  // namespace

Work count_work(const mil::Function& function, const Chip& chip, std::string_view source_name) {
  return Counter(function, chip, source_name).count();
}

}  // namespace propane::target
