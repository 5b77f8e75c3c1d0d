#include "commands/model_card.h"

#include <algorithm>

#include "base/atomic_file.h"
#include "commands/command.h"
#include "commands/seal.h"
#include "formats/base_model.h"
#include "text/printable.h"

namespace propane::commands {
namespace {

namespace fs = std::filesystem;

constexpr Seal kSeal{"<!-- ", " -->"};

std::string last_part(const fs::path& path) {
  std::string name = text::printable_line(
      (absolute(path) / "").lexically_normal().parent_path().filename().string());
  std::ranges::replace(name, '`', '\'');
  return "`" + name + "`";
}

// Those that are off are left out.
std::string flags_of(const train::Recipe& recipe) {
  std::string flags;
  for (const char* key : {"optimizer", "lr", "schedule", "warmup", "weight-decay", "seq-len",
                          "lora-rank", "lora-alpha", "lora-targets", "lora-dropout", "seed"}) {
    const JsonValue& group = recipe.fixed.contains(key) ? recipe.fixed : recipe.adjustable;
    if (!group.contains(key) || (group[key] == 0 && key != std::string_view("weight-decay")))
      continue;
    flags += fmt::format("{}--{} {}", flags.empty() ? "" : " ", key, as_typed(group[key]));
  }
  return flags;
}

}  // namespace

ModelCard::ModelCard(const ModelSource& source, const TrainOptions& options)
    : masks_prompt_(options.reading.mask_prompt) {
  std::string base = last_part(source.name), fields;
  if (source.folder) {
    if (const auto [name, revision] = formats::name_base(*source.folder); revision) {
      base = "`" + name + "`";
      fields = fmt::format("base_model: {}\n", name);
    }
  }
  opening_ = fmt::format(
      "---\nlibrary_name: {}\npipeline_tag: text-generation\n{}tags:\n- propane\n---\n\n"
      "# {}, {} on {}\n\npropane trained this model{}.\n",
      options.merges ? "transformers" : "peft", fields, base,
      source.is_random() ? "trained" : "fine-tuned", last_part(options.data),
      source.is_random() ? " from random weights" : "");
}

void ModelCard::write(const fs::path& folder, const train::Recipe& recipe,
                      const train::Progress& progress) const {
  const fs::path path = folder / "README.md";
  if (!kSeal.may_replace(path)) return;
  std::string card =
      opening_ +
      fmt::format(
          "\n| Run | |\n|---|---|\n| Flags | `{}{}` |\n| Steps | {} |\n| Rows in a step | {} |\n",
          flags_of(recipe), masks_prompt_ ? " --mask-prompt" : "", progress.step,
          as_typed(recipe.fixed[train::kRowsPerStepKey]));
  const auto add = [&](std::string_view name, std::optional<double> loss) {
    if (loss) card += fmt::format("| {} | {:.4f} |\n", name, *loss);
  };
  add("Validation loss before training", progress.initial_val_loss);
  add("Validation loss", progress.val_loss);
  if (progress.best)
    add(fmt::format("Lowest, at step {}, in `best/`", progress.best->step),
        progress.best->val_loss);
  if (recipe.fixed["lora-rank"] != 0) card += "\nThe LoRA adapter is in `adapter/`.\n";
  write_file(path, kSeal.add_to(card + "\n"));
}

}  // namespace propane::commands
