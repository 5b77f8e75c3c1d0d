#include "engine/emu/emulator.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/error.h"
#include "engine/emu/ops/translate.h"
#include "engine/emu/tracer.h"
#include "mil/parser.h"
#include "mil/weight_file.h"
#include "target/check.h"

namespace propane::engine {
namespace {

class EmulatedSurface final : public Surface {
 public:
  explicit EmulatedSurface(size_t size) : buffer_(size) {}

  [[nodiscard]] size_t size_bytes() const override { return buffer_.size(); }
  [[nodiscard]] std::byte* data() const { return buffer_.data(); }
  [[nodiscard]] bool is_mapped() const { return mappings_ > 0; }

 private:
  std::byte* lock(Access /*access*/) override {
    ++mappings_;
    return buffer_.data();
  }
  void unlock(Access /*access*/) noexcept override { --mappings_; }

  Buffer buffer_;
  std::atomic<int> mappings_ = 0;
};

struct Device {
  mutable std::mutex mutex;
  Buffer scratch;
  Emulator::Counters counters;
};

// Fills `addresses`, and returns the bytes that the ports take.
uint64_t attach(std::string_view side, const std::vector<Port>& ports,
                std::span<Surface* const> surfaces, std::byte** addresses) {
  if (surfaces.size() != ports.size()) {
    throw DeviceError("the program has {} {}s, and was given {} surfaces for them", ports.size(),
                      side, surfaces.size());
  }
  uint64_t bytes = 0;
  for (size_t i = 0; i < ports.size(); ++i) {
    const auto& [name, type] = ports[i];
    const auto* surface = dynamic_cast<const EmulatedSurface*>(surfaces[i]);
    if (surface == nullptr) throw DeviceError("{} `{}` has no emulated surface", side, name);
    if (surface->is_mapped())
      throw DeviceError("the surface of {} `{}` is still mapped", side, name);
    if (surface->size_bytes() < type.size_bytes()) {
      throw DeviceError("{} `{}`, {} {}, needs {} bytes with its rows padded; its surface has {}",
                        side, name, type.dtype, type.shape.str(), type.size_bytes(),
                        surface->size_bytes());
    }
    addresses[i] = surface->data();
    bytes += type.size_bytes();
  }
  return bytes;
}

class EmulatedProgram final : public Program {
 public:
  EmulatedProgram(Device& device, emu::Plan plan, Trace* trace)
      : device_(device),
        plan_(std::move(plan)),
        surfaces_(plan_.inputs.size() + plan_.outputs.size()),
        trace_(trace) {
    size_t most_reads = 0;
    for (const emu::Step& step : plan_.steps) most_reads = std::max(most_reads, step.reads.size());
    operands_.resize(most_reads);

    const std::scoped_lock lock(device_.mutex);
    if (device_.counters.loaded >= target::kMaxLoadedPrograms) {
      throw DeviceError("{} programs are loaded, which is all that the engine takes; unload some",
                        device_.counters.loaded);
    }
    const size_t scratch_bytes = plan_.scratch_elements * sizeof(float);
    if (device_.scratch.size() < scratch_bytes) device_.scratch = Buffer(scratch_bytes);
    device_.counters.scratch_bytes = device_.scratch.size();
    ++device_.counters.loaded;
  }

  ~EmulatedProgram() override {
    const std::scoped_lock lock(device_.mutex);
    --device_.counters.loaded;
  }

  [[nodiscard]] const std::vector<Port>& inputs() const override { return plan_.inputs; }
  [[nodiscard]] const std::vector<Port>& outputs() const override { return plan_.outputs; }

  void run(std::span<Surface* const> in, std::span<Surface* const> out) override {
    const std::scoped_lock lock(device_.mutex);
    const uint64_t bytes_in = attach("input", plan_.inputs, in, surfaces_.data());
    const uint64_t bytes_out = attach("output", plan_.outputs, out, surfaces_.data() + in.size());
    float* scratch = device_.scratch.as<float>().data();
    const auto address = [&](const emu::Region& region) {
      return scratch + plan_.blocks[region.block].start + region.offset;
    };
    if (trace_ != nullptr) trace_->clear();
    for (const emu::Step& step : plan_.steps) {
      std::ranges::transform(step.reads, operands_.begin(), address);
      const emu::Frame frame{plan_.arithmetic, operands_.data(),
                             step.writes ? address(*step.writes) : nullptr, surfaces_.data()};
      step.kernel(frame);
      if (trace_ != nullptr) emu::trace_step(plan_, step, frame, *trace_);
    }
    ++device_.counters.dispatches;
    device_.counters.matmul_flops += plan_.matmul_flops;
    device_.counters.bytes_in += bytes_in;
    device_.counters.bytes_out += bytes_out;
  }

 private:
  Device& device_;
  emu::Plan plan_;
  std::vector<std::byte*> surfaces_;
  std::vector<const float*> operands_;
  Trace* trace_;
};

class SoftwareEngine final : public Emulator {
 public:
  SoftwareEngine(const target::Chip& chip, Numerics numerics) : chip_(chip), numerics_(numerics) {}

  std::unique_ptr<Surface> allocate(const TensorType& type) override {
    const auto is_positive = [](int64_t size) { return size > 0; };
    if (!std::ranges::all_of(type.shape.dims(), is_positive) ||
        static_cast<uint64_t>(type.shape.elements()) > usable_memory_bytes()) {
      throw DeviceError("no surface can have the shape {}", type.shape.str());
    }
    return std::make_unique<EmulatedSurface>(type.size_bytes());
  }

  std::unique_ptr<Program> compile(std::string_view mil_text, Bytes weight_file) override {
    const auto weights = [&](const std::string& path) {
      if (path != mil::kWeightPath) throw Error("the only weight file is {}", mil::kWeightPath);
      return weight_file;
    };
    try {
      return load(mil::parse(mil_text), {.weights = weights});
    } catch (const Error& error) {
      throw DeviceError("{}", error.what());
    }
  }

  std::unique_ptr<Program> load(const mil::Program& program, const LoadOptions& options) override {
    const std::vector<target::Finding> findings = target::check(program, chip_);
    if (const target::Finding* error = target::first_error(findings)) {
      throw DeviceError("{}", target::describe(*error, options.source_name));
    }
    return std::make_unique<EmulatedProgram>(
        device_, emu::translate(program, chip_, numerics_, options), options.trace);
  }

  [[nodiscard]] Counters counters() const override {
    const std::scoped_lock lock(device_.mutex);
    return device_.counters;
  }

 private:
  target::Chip chip_;
  Numerics numerics_;
  Device device_;
};

}  // namespace

std::unique_ptr<Emulator> make_emulator(const target::Chip& chip, Numerics numerics) {
  return std::make_unique<SoftwareEngine>(chip, numerics);
}

}  // namespace propane::engine
