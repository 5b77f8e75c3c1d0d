// The README.md of a run, which the Hugging Face hub shows as the model's card.
#pragma once

#include <filesystem>
#include <string>

#include "commands/model_source.h"
#include "commands/train.h"

namespace propane::commands {

// People upload it, so it names a local file only by the last part of its path.
class ModelCard {
 public:
  ModelCard(const ModelSource& source, const TrainOptions& options);

  // Writes nothing if `folder` has a README.md that is not an unedited card.
  void write(const std::filesystem::path& folder, const train::Recipe& recipe,
             const train::Progress& progress) const;

 private:
  std::string opening_;
  bool masks_prompt_;
};

}  // namespace propane::commands
