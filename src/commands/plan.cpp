#include "commands/plan.h"

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/staged_folder.h"
#include "commands/model_source.h"
#include "commands/quantize.h"
#include "commands/tokenizer_source.h"
#include "compiler/compile.h"
#include "compiler/memory.h"
#include "mil/parser.h"
#include "model/decoder.h"
#include "runtime/weight_file.h"
#include "target/check.h"

namespace propane::commands {
namespace {

target::Cost cost_of(const compiler::Program& program, const target::Chip& chip) {
  const mil::Program parsed = mil::parse(program.files.text, program.name);
  const std::vector<target::Finding> findings = target::check(parsed, chip);
  if (const target::Finding* error = target::first_error(findings)) {
    throw Error("{} would refuse {} ({}, rule {}); use a smaller model or --seq-len", chip.name,
                program.name, error->message, error->rule);
  }
  return target::predict(parsed, chip, program.name);
}

void emit(const compiler::ProgramFiles& files, const runtime::FrozenSource& frozen,
          const std::filesystem::path& folder) {
  const std::vector<std::byte> weights = runtime::make_weight_file(files, frozen);
  make_folder(weights.empty() ? folder : folder / "weights");
  if (!weights.empty()) write_file(folder / "weights/weight.bin", weights);
  write_file(folder / "model.mil", files.text);
}

void check_flags(const PlanOptions& options) {
  check_int8_flags(options.quantize, options.calibration, options.bake);
  if (!options.emit.empty()) check_writable_folder(options.emit, Setting::kEmit);
  if (options.quantize != Quantize::kNone && (options.lora.rank > 0 || options.recompute)) {
    throw Error("--quantize: plans a forward pass, and {} is for training; give one of them",
                options.recompute ? "--recompute" : "--lora-rank");
  }
}

}  // namespace

PlanResult plan_model(const PlanOptions& options, const Notify& notify) {
  check_flags(options);
  const target::Chip& chip = target::find_chip(options.chip);
  const bool int8 = options.quantize != Quantize::kNone;
  const ModelSource source = ModelSource::find(
      options.model, notify, int8 ? ModelSource::Need::kTokenizer : ModelSource::Need::kConfig);
  const int64_t seq = source.sequence_length(options.seq_len, notify);
  const std::optional<model::Lora> lora = options.lora.resolve(source.config);
  const graph::Model model = model::build_decoder(source.config, int8 ? model::Lora{} : lora);
  compiler::Options chosen{.goal = int8 ? compiler::Goal::kLoss : compiler::Goal::kGradients,
                           .plan = options.plan,
                           .rows = options.batch_size,
                           .seq = seq,
                           .chip = &chip,
                           .recompute = options.recompute,
                           .baking = {.quantize = options.quantize}};
  std::optional<compiler::BakingChoice> baking;
  if (options.bake && !model.frozen().empty()) baking = compiler::choose_baking(model, chosen);
  chosen.baking.on = baking && baking->bakes;

  Frozen frozen;
  if (int8) {
    TokenizerSource tokenizer("", &source, notify);
    const std::vector<int32_t> tokens =
        read_calibration(options.calibration, [&]() -> auto& { return tokenizer.get(); }, source);
    frozen = source.weights(0);
    chosen.baking.calibration =
        calibrate_for_engine(model, runtime::TensorSet({}), frozen, tokens, chosen, notify);
  } else if (chosen.baking.on && !options.emit.empty()) {
    frozen = source.weights(0);
  }
  const compiler::Schedule schedule = compiler::compile(model, chosen);

  PlanResult result{.chip = &chip,
                    .seq_len = seq,
                    .pass = schedule.pass,
                    .summary = compiler::summarize(schedule, options.batch_size),
                    .working_bytes = compiler::planned_bytes(schedule),
                    .baking = baking,
                    .baked_bytes = compiler::baked_bytes(schedule)};
  if (int8) result.int8 = int8_share(chosen.baking.calibration);
  for (size_t i = 0; i < schedule.programs.size(); ++i) {
    const target::Cost cost = cost_of(schedule.programs[i], chip);
    const int64_t calls = result.summary.calls[i];
    result.programs.push_back({schedule.programs[i].name, calls, cost});
    result.predicted_ms += static_cast<double>(calls) * cost.predicted_ms;
  }
  if (!options.emit.empty()) {
    make_folder(options.emit);
    for (const compiler::Program& program : schedule.programs)
      emit(program.files, {&model.frozen(), frozen.read}, options.emit / program.name);
  }
  return result;
}

}  // namespace propane::commands
