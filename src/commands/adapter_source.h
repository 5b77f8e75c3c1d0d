// What `--adapter` names, and a model's frozen weights under it.
#pragma once

#include <optional>

#include "commands/model_source.h"
#include "formats/adapter_reader.h"
#include "runtime/weight_store.h"

namespace propane::commands {

// Reads the model's adapter, if it has one. `seed` seeds random weights. Throws Error, also if the
// adapter was trained on another model.
std::optional<formats::Adapter> read_adapter(const ModelSource& source, int64_t seed,
                                             const Notify& notify);

// A model that is not to be trained. It is frozen in its file's width, and its adapter stays apart,
// since 16 or 8 bits would round most of that away.
class AdaptedWeights {
 public:
  // The arguments are read_adapter's.
  AdaptedWeights(const ModelSource& source, int64_t seed, const Notify& notify)
      : AdaptedWeights(source, seed, read_adapter(source, seed, notify)) {}
  AdaptedWeights(const AdaptedWeights&) = delete;  // The store refers to the other members.
  AdaptedWeights& operator=(const AdaptedWeights&) = delete;

  [[nodiscard]] runtime::WeightStore& store() { return store_; }
  // Reads the weights of build_decoder(config), with the adapter added in. This must outlive it.
  [[nodiscard]] model::ReadRows merged() const;

 private:
  AdaptedWeights(const ModelSource& source, int64_t seed,
                 const std::optional<formats::Adapter>& adapter);

  model::Lora lora_;
  graph::Model model_;
  runtime::TensorSet trained_;  // This holds the adapter, if there is one.
  runtime::WeightStore store_;
};

}  // namespace propane::commands
