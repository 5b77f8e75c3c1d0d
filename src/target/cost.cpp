#include "target/cost.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "mil/dataflow.h"
#include "mil/scope.h"
#include "mil/values.h"
#include "target/rates.h"

namespace propane::target {
namespace {

// Maps each chip with no published timings to the most similar chip of its generation.
constexpr std::pair<std::string_view, std::string_view> kRelatives[] = {
    {"m1-pro", "m1"}, {"m1-max", "m1"},       {"m1-ultra", "m1"},
    {"m2", "m2-pro"}, {"m2-max", "m2-pro"},   {"m2-ultra", "m2-pro"},
    {"m3", "m3-pro"}, {"m3-max", "m3-ultra"}, {"m4-pro", "m4-max"},
};

const Rates& rates_of(const Chip& chip) {
  const auto* rates = std::ranges::find(kRates, timed_relative(chip), &Rates::chip);
  PROPANE_CHECK(rates != std::end(kRates), "no rates for {}", chip.name);
  return *rates;
}

double ms_at(double count, double billions_per_s) { return count / (billions_per_s * 1e6); }

// Weights and other traffic stream side by side: their sum fits the published timings worse.
double bandwidth_ms(const Work& work, const Rates& rates) {
  return std::max(ms_at(work.weight_bytes, rates.weight_gb_per_s) +
                      ms_at(work.slow_weight_bytes, kSlowWeightGbPerS),
                  ms_at(work.surface_bytes, rates.surface_gb_per_s) +
                      ms_at(work.scratch_bytes, kScratchGbPerS));
}

double compute_ms(const Work& work, const Rates& rates) {
  const double flops = work.fp16_flops + work.int8_flops / kInt8Speedup;
  const double elements = work.vector_elements + kTransposePasses * work.transposed_elements +
                          kRowBroadcastPasses * work.row_broadcast_elements;
  return work.tasks * kTaskNs / 1e6 +
         std::max(ms_at(flops, rates.tflops * 1e3), ms_at(elements, rates.giga_elements_per_s));
}

// Throws unless every name is defined and every size known. Returns the size of all ports.
double checked_port_bytes(const mil::Function& function, std::string_view source_name) {
  const mil::Scope scope(function);
  const auto fail = [&](mil::Location location, std::string_view name, std::string_view cause) {
    throw Error("{}:{}:{}: {} {}", source_name, location.line, location.column, mil::quote(name),
                cause);
  };
  const auto require_sizes = [&](const mil::Variable& variable) {
    if (mil::is_static(mil::tensor_shape(variable.type))) return;
    fail(variable.location, variable.name,
         "has a size of `?`, so its cost is unknown; give every axis a size");
  };
  const auto require_defined = [&](const std::string& name, mil::Location location) {
    if (scope.variable(name) == nullptr)
      fail(location, name, "is not defined; see `propane mil check`");
  };
  double bytes = 0;
  for (const mil::Variable& input : function.inputs) {
    require_sizes(input);
    if (input.type.kind != mil::Type::Kind::kState) bytes += surface_bytes(input.type);
  }
  for (const mil::Operation& op : function.operations) {
    std::ranges::for_each(op.results, require_sizes);
    mil::for_each_operand(op, [&](const mil::Operand& operand) {
      if (const auto* name = std::get_if<std::string>(&operand))
        require_defined(*name, op.location);
    });
  }
  for (const std::string& name : function.outputs) {
    require_defined(name, function.location);
    bytes += surface_bytes(scope.variable(name)->type);
  }
  return bytes;
}

}  // namespace

std::string_view name_of(Bound bound) {
  constexpr std::string_view kNames[] = {"dispatch", "bandwidth", "compute"};
  return kNames[static_cast<int>(bound)];
}

std::string_view timed_relative(const Chip& chip) {
  for (const auto& [name, relative] : kRelatives) {
    if (name == chip.name) return relative;
  }
  return chip.name;
}

double peak_tflops(const Chip& chip) { return rates_of(chip).tflops; }

Cost predict(const mil::Program& program, const Chip& chip, std::string_view source_name) {
  const Rates& rates = rates_of(chip);
  const mil::Function& function = mil::main_function(program);
  Cost cost{.predicted_ms = rates.dispatch_ms,
            .dispatch_ms = rates.dispatch_ms,
            .port_bytes = checked_port_bytes(function, source_name)};
  cost.copy_ms = ms_at(cost.port_bytes, rates.copy_gb_per_s);
  Work& work = cost.work;
  for (const Task& task : form_tasks(function, chip)) {
    const TaskCost& part = cost.tasks.emplace_back(
        TaskCost{task, bandwidth_ms(task.work, rates), compute_ms(task.work, rates)});
    cost.predicted_ms += std::max(part.bandwidth_ms, part.compute_ms);
    cost.bandwidth_ms += part.bandwidth_ms;
    cost.compute_ms += part.compute_ms;
    for (const Count& count : kCounts) work.*count.member += task.work.*count.member;
  }
  cost.flops = work.fp16_flops + work.int8_flops;
  cost.bytes = work.weight_bytes + work.slow_weight_bytes + work.surface_bytes + work.scratch_bytes;
  if (std::max(cost.bandwidth_ms, cost.compute_ms) > cost.dispatch_ms)
    cost.bound = cost.compute_ms > cost.bandwidth_ms ? Bound::kCompute : Bound::kBandwidth;
  return cost;
}

}  // namespace propane::target
