// Joins a program's weight files into the one file that the engine takes.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "mil/program.h"

namespace propane::mil {

// Copies each blob that `program` uses into one file, and points the program at it as kWeightPath.
// `files` are by BLOBFILE's path. Throws Error.
std::vector<std::byte> join_weights(Program& program, const std::map<std::string, Bytes>& files);

}  // namespace propane::mil
