// Writes a sample with the weights that a run is training, and changes nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "commands/text_generator.h"
#include "commands/train_inputs.h"

namespace propane::commands {

class LiveSampler {
 public:
  // `inputs` and `hooks` must outlive it. Throws Error.
  LiveSampler(const TrainOptions& options, const TrainInputs& inputs, const TrainingData& data,
              const train::Hooks& hooks);

  // Samples on the CPU, with the same random numbers each time, and frees whatever it allocates.
  // Returns nothing if the run is being stopped, or after a failure, which is only a notice.
  [[nodiscard]] std::optional<train::Sample> sample(const runtime::Session& session) const;

 private:
  TextRules rules_;
  const train::Hooks& hooks_;
  std::string prompt_;
  std::vector<int32_t> prompt_ids_;
  generate::Settings settings_;
};

}  // namespace propane::commands
