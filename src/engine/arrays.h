// Running a program once on arrays in the host's memory, through any engine.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"

namespace propane::engine {

// By port name. Each is dense and row-major, and is converted to or from its port's element type.
using Arrays = std::map<std::string, std::vector<float>>;

// These throw Error if an input is missing or has the wrong number of elements.
Arrays run_on_arrays(Engine& engine, Program& program, const Arrays& inputs);
// Compiles, runs and unloads.
Arrays run_on_arrays(Engine& engine, std::string_view mil_text, const Arrays& inputs,
                     Bytes weight_file = {});

}  // namespace propane::engine
