// The checkpoints of maderix/ANE's trainers, read as the plain Llama that computes the same.
#pragma once

#include "base/notice.h"
#include "formats/flat_model.h"

namespace propane::formats {

bool is_ane_checkpoint(Bytes file);

// Takes the weights, and not the optimizer's state. Throws Error.
FlatModel open_ane_checkpoint(const WeightFile& file, const Notify& notify);

}  // namespace propane::formats
