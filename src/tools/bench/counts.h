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

  // These count the whole batch.
  [[nodiscard]] double flops() const;
  // Predicts the time of the programs of that name, or of all programs.
  [[nodiscard]] double predicted_ms(std::optional<std::string_view> program = {}) const;
  // `emulated` is what the emulator counted in `batches` batches, if it ran them.
  [[nodiscard]] std::vector<Figure> figures(
      const std::optional<engine::Emulator::Counters>& emulated, int64_t batches) const;

  struct Overlap {
    double free_ms = 0;  // The host works this long between starting a call and needing its result.
    double projected_ms = 0;  // The micro-batch takes this if engine calls run as predicted.
  };
  // `spans` are those of one micro-batch.
  [[nodiscard]] Overlap overlap(std::span<const runtime::Span> spans) const;

 private:
  struct Call {
    std::string_view program;
    double predicted_ms;
  };

  const compiler::Schedule& schedule_;
  double micro_batches_;
  // These are the calls of one micro-batch.
  std::vector<Call> calls_;
  double port_bytes_ = 0;
  double traffic_bytes_ = 0;
};

}  // namespace propane::tools::bench
