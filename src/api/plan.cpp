#include "api/plan.h"

#include "api/model_source.h"
#include "base/atomic_file.h"
#include "base/error.h"
#include "compiler/compile.h"
#include "compiler/memory.h"
#include "mil/parser.h"
#include "model/decoder.h"
#include "target/check.h"

namespace propane::api {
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

void emit(const compiler::ProgramFiles& files, const std::filesystem::path& folder) {
  make_folder(files.weights.empty() ? folder : folder / "weights");
  if (!files.weights.empty()) write_file(folder / "weights/weight.bin", files.weights);
  write_file(folder / "model.mil", files.text);
}

}  // namespace

PlanResult plan_model(const PlanOptions& options, const Notify& notify) {
  const target::Chip& chip = target::find_chip(options.chip);
  const ModelSource source = ModelSource::find(options.model, notify, ModelSource::Need::kConfig);
  const int64_t seq = source.sequence_length(options.seq_len, notify);
  const compiler::Schedule schedule =
      compiler::compile(model::build_decoder(source.config, options.lora.resolve(source.config)),
                        {.plan = options.plan,
                         .rows = options.batch_size,
                         .seq = seq,
                         .chip = &chip,
                         .recompute = options.recompute});

  PlanResult result{.chip = &chip,
                    .seq_len = seq,
                    .pass = schedule.pass,
                    .summary = compiler::summarize(schedule, options.batch_size),
                    .working_bytes = compiler::planned_bytes(schedule)};
  for (size_t i = 0; i < schedule.programs.size(); ++i) {
    const target::Cost cost = cost_of(schedule.programs[i], chip);
    const int64_t calls = result.summary.calls[i];
    result.programs.push_back({schedule.programs[i].name, calls, cost});
    result.predicted_ms += static_cast<double>(calls) * cost.predicted_ms;
  }
  if (!options.emit.empty()) {
    make_folder(options.emit);
    for (const compiler::Program& program : schedule.programs)
      emit(program.files, options.emit / program.name);
  }
  return result;
}

}  // namespace propane::api
