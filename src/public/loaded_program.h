// A compiled program with a surface for each port, which checks all that a C caller gives it.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/engine.h"
#include "propane/engine.h"

namespace propane::entry {

// Its calls throw Error or DeviceError.
class LoadedProgram {
 public:
  LoadedProgram(std::shared_ptr<engine::Engine> engine, std::string_view mil_text, Bytes weights);

  [[nodiscard]] const std::vector<propane_port>& inputs() const { return in_.ports; }
  [[nodiscard]] const std::vector<propane_port>& outputs() const { return out_.ports; }

  void write(std::string_view input, Bytes data);
  void write(std::string_view input, std::span<const float> values);
  void evaluate();
  void read(std::string_view output, std::span<std::byte> data);
  void read(std::string_view output, std::span<float> values);

 private:
  struct Side {
    std::vector<propane_port> ports;  // They point into the program's own.
    std::vector<engine::Surface*> surfaces;
  };

  Side bind(const std::vector<engine::Port>& ports);
  [[nodiscard]] size_t find_result(std::string_view output) const;

  std::shared_ptr<engine::Engine> engine_;  // It is first, so that it is destroyed last.
  std::vector<std::unique_ptr<engine::Surface>> owned_;
  std::unique_ptr<engine::Program> program_;
  Side in_, out_;
  std::vector<bool> written_;
  bool has_results_ = false;
};

}  // namespace propane::entry
