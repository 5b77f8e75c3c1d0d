#include "engine/emu/scratch_estimate.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "mil/dataflow.h"

namespace propane::engine::emu {

uint64_t estimate_scratch_bytes(const mil::Function& function) {
  // Inputs and constants are made when they are first read, so every value lives from `first`.
  struct Life {
    int64_t elements = 0;
    size_t first = SIZE_MAX, last = 0;
  };
  std::map<std::string, Life> lives;
  const auto touch = [&](const std::string& name, size_t at) {
    Life& life = lives[name];
    life.first = std::min(life.first, at);
    life.last = at;
    return life.elements;
  };
  for (const mil::Variable& input : function.inputs) {
    lives[input.name].elements = input.type.shape.elements();
  }
  const size_t end = function.operations.size();
  std::vector<int64_t> held(end + 1);
  for (size_t at = 0; at < end; ++at) {
    const mil::Operation& op = function.operations[at];
    for (const mil::Variable& result : op.results) {
      lives[result.name].elements = result.type.shape.elements();
      if (op.op != "const") touch(result.name, at);
    }
    // An op may make a copy of its largest operand, to transpose it or as a step on the way.
    mil::for_each_operand(op, [&](const mil::Operand& operand) {
      const auto* name = std::get_if<std::string>(&operand);
      if (name != nullptr) held[at] = std::max(held[at], touch(*name, at));
    });
  }
  for (const std::string& output : function.outputs) touch(output, end);
  for (const auto& [name, life] : lives) {
    for (size_t at = life.first; at <= life.last; ++at) held[at] += life.elements;
  }
  return sizeof(float) * std::ranges::max(held);
}

}  // namespace propane::engine::emu
