// Fills in the frozen weights that a program was compiled to hold.
#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

#include "compiler/ane/mil_builder.h"
#include "runtime/weight_store.h"

namespace propane::runtime {

// The program's whole weight file. Reads each of its weights once, a few rows at a time.
std::vector<std::byte> make_weight_file(const compiler::ProgramFiles& files,
                                        const WeightStore& weights);
// Writes the program in `folder` as Apple's compiler reads it, and returns the path of its MIL.
std::filesystem::path write_program(const compiler::ProgramFiles& files, const WeightStore& weights,
                                    const std::filesystem::path& folder);

}  // namespace propane::runtime
