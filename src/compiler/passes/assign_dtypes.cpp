// Chooses the type in which the host holds each value. bf16 is for what only matmuls and their
// neighbours touch, so the residual stream stays in fp32. A frozen matrix keeps its file's type,
// unless bf16 or int8 is asked for.
#include "compiler/passes/passes.h"

namespace propane::compiler {

namespace {

using namespace graph;

DType dtype_of(const Graph& graph, ValueId id, const Decisions& decisions) {
  const Type& type = graph.type(id);
  if (type.kind == Kind::kIds || type.kind == Kind::kPerChannel) return type.dtype;
  const DType operands = operand_type(decisions.precision());
  if (const Parameter* weight = graph.weight(id); weight != nullptr && weight->frozen) {
    const DType wide = operands == DType::kBF16 ? operands : decisions.request.frozen_dtype;
    // Beside an engine, the host reads little but a row for each token.
    return decisions.uses_engine() ? wide : decisions.request.int8.dtype_on_host(*weight, wide);
  }
  const bool is_wide = id == graph.result || graph.maker(id).traits().has(kWideResult) ||
                       graph.any_reader(id, [](const Node& reader) {
                         return reader.traits().has(kWideInputs) || is<Accumulate>(reader.op);
                       });
  return is_wide ? DType::kF32 : operands;
}

}  // namespace

void assign_dtypes(Unit& unit) {
  for (ValueId id = 0; id < unit.graph.value_count(); ++id) {
    unit.graph.type(id).dtype = dtype_of(unit.graph, id, unit.decisions);
  }
}

}  // namespace propane::compiler
