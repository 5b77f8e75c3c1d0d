// What a training schedule asks of the engine, counted from its steps and by the emulator.
#pragma once

#include <optional>
#include <vector>

#include "compiler/schedule.h"
#include "engine/emu/emulator.h"
#include "runtime/timeline.h"
#include "tools/bench/report.h"

namespace propane::tools::bench {

class ScheduleCounts {
 public:
  // `schedule` must outlive it.
  explicit ScheduleCounts(const compiler::Schedule& schedule);

  // These are of the whole batch.
  [[nodiscard]] double flops() const;
  // Of the programs of that name, or of all.
  [[nodiscard]] double predicted_ms(std::optional<std::string_view> program = {}) const;
  // `emulated` is what the emulator counted in `batches` batches, if it ran them.
  [[nodiscard]] std::vector<Figure> figures(
      const std::optional<engine::Emulator::Counters>& emulated, int64_t batches) const;

  struct Overlap {
    double free_ms = 0;       // Host work between starting an engine call and needing its result.
    double projected_ms = 0;  // The pass, if each engine call took its predicted time.
  };
  // From the spans of one pass.
  [[nodiscard]] Overlap overlap(std::span<const runtime::Span> spans) const;

 private:
  struct Call {
    std::string_view program;
    double predicted_ms;
  };

  const compiler::Schedule& schedule_;
  double micro_batches_;
  // Of one pass.
  std::vector<Call> calls_;
  double port_bytes_ = 0;
  double traffic_bytes_ = 0;
};

}  // namespace propane::tools::bench
