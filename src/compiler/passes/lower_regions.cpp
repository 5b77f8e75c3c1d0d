// Writes each region as MIL. Regions that give the same text and constants share one program, so a
// layer is compiled once however often it is called.
#include <algorithm>
#include <map>

#include "base/error.h"
#include "compiler/passes/passes.h"

namespace propane::compiler {

void lower_regions(Unit& unit) {
  std::vector<EngineProgram>& programs = unit.schedule.programs;
  std::map<std::string, int> uses_of_name;
  PeakBounds known;
  int index = 0;
  for (Stage& stage : unit.stages) {
    auto* region = std::get_if<EngineStage>(&stage);
    if (region == nullptr) continue;
    auto [files, binding, peaks] = lower(unit.graph, *region, unit.decisions, index++, known);
    known.merge(peaks);
    region->binding = std::move(binding);
    region->program = static_cast<int>(std::ranges::find(programs, files, &EngineProgram::files) -
                                       programs.begin());
    if (region->program < std::ssize(programs)) continue;
    const graph::Origin origin = region->origin;
    std::string name =
        fmt::format("{}_{}", name_of(origin.role), origin.backward ? "backward" : "forward");
    if (const int uses = ++uses_of_name[name]; uses > 1) name += fmt::format("_{}", uses);
    programs.push_back({std::move(name), std::move(files)});
  }
}

}  // namespace propane::compiler
