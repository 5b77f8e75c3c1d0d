#include "compiler/baking.h"

#include "base/error.h"
#include "compiler/compile.h"
#include "compiler/summary.h"

namespace propane::compiler {

uint64_t baked_bytes(const Schedule& schedule) {
  uint64_t total = 0;
  for (const Program& program : schedule.programs)
    total += program.files.weight_file_bytes() - program.files.weights.size();
  return total;
}

BakingChoice choose_baking(const graph::Model& model, Options options) {
  if (model.frozen().empty() || options.plan == Plan::kHost) return {};
  options.baking.on = true;
  const Schedule baked = compile(model, options);
  BakingChoice choice{.programs = std::ssize(baked.programs)};
  choice.within_ration = choice.programs <= options.baking.most_programs;
  if (options.baking.quantize != Quantize::kNone) {
    if (!choice.within_ration) {
      throw Error(
          "--quantize: under --plan {} this model takes {} programs, and the engine is "
          "given at most {}; use {}--device cpu",
          name_of(options.plan), choice.programs, options.baking.most_programs,
          options.plan == Plan::kFused ? "" : "--plan fused or ");
    }
    choice.bakes = true;
  } else if (choice.within_ration) {
    options.baking.on = false;
    choice.baked_ms = predict_ms(baked, *options.chip);
    choice.input_ms = predict_ms(compile(model, options), *options.chip);
    choice.bakes = choice.baked_ms < choice.input_ms;
  }
  return choice;
}

}  // namespace propane::compiler
