// Running a program once on arrays in the host's memory, through any engine.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/engine.h"

namespace propane::engine {

// The keys are port names. Arrays are dense, row-major, and converted to or from the port's type.
using Arrays = std::map<std::string, std::vector<float>>;

// Returns the least and the greatest value of a type of integers or bools.
std::pair<double, double> integer_range(const TensorType& type);

// Writes one dense array to a surface. An integer type must be able to hold every value.
void write_floats(const TensorType& type, const float* values, Surface& surface);
void read_floats(const TensorType& type, Surface& surface, float* values);

// A program with surfaces of its own, to run many times. The program must outlive it.
class BoundProgram {
 public:
  // Throws Error if an input is missing or has the wrong number of elements.
  BoundProgram(Engine& engine, Program& program, const Arrays& inputs);

  void run() { program_.run(in_, out_); }
  [[nodiscard]] Arrays outputs() const;
  void clear_outputs();

 private:
  Program& program_;
  std::vector<std::unique_ptr<Surface>> owned_;
  std::vector<Surface*> in_, out_;
};

// These throw as BoundProgram does.
Arrays run_on_arrays(Engine& engine, Program& program, const Arrays& inputs);
// Compiles the program, runs it and unloads it.
Arrays run_on_arrays(Engine& engine, std::string_view mil_text, const Arrays& inputs,
                     Bytes weight_file = {});

}  // namespace propane::engine
