// An engine made of software: it interprets the MIL text that the hardware would get.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>

#include "engine/emu/trace.h"
#include "engine/engine.h"
#include "target/chip.h"

namespace propane::mil {
struct Program;
}

namespace propane::engine {

// Says how a matmul or convolution sums: in the chip's fixed point, as inferred, or in fp32.
enum class Numerics { kFaithful, kWide };

// Returns the bytes of the file that a BLOBFILE's path names. Throws Error.
using WeightFiles = std::function<Bytes(const std::string& path)>;

// Any thread may use it, its programs and its surfaces. Runs take turns, as on the chip.
class Emulator : public Engine {
 public:
  struct Counters {
    int64_t loaded = 0;  // This many programs are loaded now.
    int64_t dispatches = 0;
    double matmul_flops = 0;  // This includes convolutions.
    uint64_t bytes_in = 0;    // This sums the ports, with their padding, over all dispatches.
    uint64_t bytes_out = 0;
    uint64_t scratch_bytes = 0;  // All programs share this memory for intermediates.
  };

  struct LoadOptions {
    std::string source_name = "model.mil";  // Messages use this name.
    WeightFiles weights;
    Trace* trace = nullptr;  // If given, each run refills it, at about three times the cost.
    double max_operations = std::numeric_limits<double>::infinity();  // The limit is for one run.
  };

  [[nodiscard]] virtual Counters counters() const = 0;
  // Does what `compile` does once it has parsed the text.
  virtual std::unique_ptr<Program> load(const mil::Program& program,
                                        const LoadOptions& options) = 0;
};

std::unique_ptr<Emulator> make_emulator(const target::Chip& chip, Numerics numerics);

}  // namespace propane::engine
