#include "runtime/pressure.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/ane/scaling.h"

namespace propane::runtime {

float read_pressure(const Workspace& workspace, bool backward) {
  const compiler::Schedule& schedule = workspace.schedule();
  float worst = 0;
  for (const compiler::Pressure& gauge : schedule.pressures) {
    if (gauge.backward != backward) continue;
    const Opened opened(workspace, schedule.view_of(gauge.surface), engine::Access::kRead);
    const float reading = from_f16(*static_cast<const uint16_t*>((*opened).data));
    if (std::isnan(reading)) return std::numeric_limits<float>::infinity();
    worst = std::max(worst, reading / compiler::kFullRange);
  }
  return worst;
}

}  // namespace propane::runtime
