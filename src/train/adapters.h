// LoRA's matrices: how they start, and the model that they add up to.
#pragma once

#include "model/lora.h"
#include "runtime/tensor_set.h"
#include "runtime/weight_store.h"

namespace propane::train {

// As in peft, each A is uniform within 1 / sqrt(inputs) and each B is zero, so that the model
// starts out as it was.
void initialize_adapters(uint64_t seed, runtime::TensorSet& adapters);

// Reads w + alpha / rank * b a where `base` reads w, and a trained token's row with its delta. It
// holds no more than the rows asked for. `adapters` must outlive the result.
runtime::ReadFrozen merge(runtime::ReadFrozen base, const model::Lora& lora,
                          const runtime::TensorSet& adapters);

}  // namespace propane::train
