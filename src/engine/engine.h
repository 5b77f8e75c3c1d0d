// The seam between propane and a Neural Engine, real or emulated. Only MIL text, a weight file and
// surfaces cross it.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/buffer.h"
#include "base/shape.h"

namespace propane::engine {

struct TensorType {
  std::string dtype = "fp16";  // This is MIL's name for the type.
  Shape shape;

  [[nodiscard]] size_t element_bytes() const;
  // Returns the stride between innermost rows. The engine pads each row to 64 bytes.
  [[nodiscard]] size_t row_bytes() const;
  [[nodiscard]] size_t size_bytes() const { return row_bytes() * shape.rows(); }
  bool operator==(const TensorType&) const = default;
};

enum class Access { kRead, kWrite };

// Memory shared by host and device: an IOSurface on a Mac. It starts zeroed.
class Surface {
 public:
  virtual ~Surface() = default;
  [[nodiscard]] virtual size_t size_bytes() const = 0;

 private:
  friend class Mapping;
  virtual std::byte* lock(Access access) = 0;
  virtual void unlock(Access access) noexcept = 0;
};

// The host's view of a surface, which stays locked until this dies.
class Mapping {
 public:
  Mapping(Surface& surface, Access access)
      : surface_(surface), access_(access), data_(surface.lock(access)) {}
  ~Mapping() { surface_.unlock(access_); }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  Surface& surface_;
  Access access_;
  std::byte* data_;
};

struct Port {
  std::string name;
  TensorType type;
};

class Program {
 public:
  virtual ~Program() = default;  // This unloads the program.
  // Ports are sorted by name, as the engine binds them, whatever their order in the text.
  [[nodiscard]] virtual const std::vector<Port>& inputs() const = 0;
  [[nodiscard]] virtual const std::vector<Port>& outputs() const = 0;
  // Blocks until done; throws DeviceError on failure. No surface may be mapped.
  virtual void run(std::span<Surface* const> in, std::span<Surface* const> out) = 0;
};

// An engine must outlive its programs and surfaces.
class Engine {
 public:
  virtual ~Engine() = default;
  virtual std::unique_ptr<Surface> allocate(const TensorType& type) = 0;
  // Throws DeviceError if the program is refused. Keeps neither argument.
  virtual std::unique_ptr<Program> compile(std::string_view mil_text, Bytes weight_file) = 0;
};

}  // namespace propane::engine
