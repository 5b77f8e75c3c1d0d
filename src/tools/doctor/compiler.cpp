// The doctor's checks of what Apple's compiler makes of our programs, for every generation.
#include <set>

#include "base/temporary_folder.h"
#include "runtime/weight_file.h"
#include "tools/compile/compilation.h"
#include "tools/doctor/parts.h"
#include "tools/doctor/workloads.h"

namespace propane::tools {
namespace {

Outcome check_compilation(const compiler::ProgramFiles& files, RandomModel& model,
                          const target::Chip& chip, std::chrono::seconds deadline) {
  const TemporaryFolder folder;
  const std::filesystem::path mil = runtime::write_program(files, model.weights(), folder.path());
  const Compilation compilation =
      compile_in_child(mil, chip, folder.path() / "model.hwx", deadline);
  switch (compilation.verdict) {
    case Compilation::kNoCompiler: return {Verdict::kSkipped, compilation.cause};
    case Compilation::kCrashed: return {Verdict::kCrashed, compilation.cause, compilation.json()};
    case Compilation::kRefused: return {Verdict::kFailed, compilation.cause, compilation.json()};
    case Compilation::kAccepted: break;
  }
  return {Verdict::kOk,
          compilation.tasks ? fmt::format("{} tasks", *compilation.tasks) : compilation.cause,
          compilation.json()};
}

}  // namespace

std::vector<Check> compiler_checks(const Scope& scope) {
  std::vector<Check> checks;
  std::set<int> generations;
  for (const target::Chip& chip : target::chips()) {
    if (!generations.insert(chip.generation).second) continue;
    if (scope.generation != 0 && scope.generation != chip.generation) continue;
    std::set<std::string> texts;
    for (const Workload& workload : workloads(scope.all)) {
      const auto model = std::make_shared<RandomModel>(workload);
      for (compiler::EngineProgram& program : model->programs(chip)) {
        if (!texts.insert(program.files.text).second) continue;
        program.files.tree.reset();  // Thousands of trees would take gigabytes.
        checks.push_back({fmt::format("{}, {}: {}", chip.name, workload.name, program.name),
                          [files = std::move(program.files), model, &chip,
                           deadline = scope.patience](const EngineUnderTest& /*tested*/) {
                            return check_compilation(files, *model, chip, deadline);
                          },
                          chip.generation});
      }
    }
  }
  return checks;
}

}  // namespace propane::tools
