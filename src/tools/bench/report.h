// What a benchmark found, as a table or as JSON. Only here does a time get its label, so that none
// of the emulator's can pass for the engine's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json_writer.h"
#include "base/precision.h"
#include "device/device.h"
#include "target/chip.h"

namespace propane::tools::bench {

// Says what a benchmark runs on.
struct Subject {
  device::Backend kind = device::Backend::kCpu;
  std::string description;
  const target::Chip* chip = nullptr;     // Predictions are for this chip.
  engine::Engine* engine = nullptr;       // It is null on the CPU.
  Precision precision = Precision::kF32;  // The CPU's matmuls use it.

  // Its engine is software, whose speed says nothing of a chip's.
  [[nodiscard]] bool is_emulated() const {
    return kind == device::Backend::kEmu || kind == device::Backend::kStandIn;
  }
};

struct Figure {
  enum class Source {
    kFact,       // Counted, predicted or checked.
    kHostClock,  // Timed on the host alone.
    kClock,      // Timed with the engine, if there is one: left out if that is emulated.
  };

  std::string key;      // JSON names the figure by this.
  std::string heading;  // If it is empty, the figure is left out of the table.
  std::optional<double> value;
  Source source = Source::kFact;
};

struct Row {
  std::string name;
  std::string failure;  // Unless it is empty, the row shows no time and no figure.
  std::optional<double> ms;
  bool host_only = false;  // `ms` owes nothing to the engine.
  std::optional<double> predicted_ms;
  std::vector<Figure> figures;
  JsonValue workload = JsonValue::object();
};

struct Report {
  std::string name;
  std::string title;
  Subject subject;
  JsonValue workload = JsonValue::object();
  std::vector<Row> rows;
  std::vector<Figure> figures;  // These describe the whole benchmark.

  [[nodiscard]] int failures() const;
  [[nodiscard]] JsonValue json() const;
  [[nodiscard]] std::string table() const;
};

double median(std::vector<double> values);

}  // namespace propane::tools::bench
