#include "commands/rank_checks.h"

#include <fmt/format.h>

#include "compiler/schedule.h"
#include "model/config_json.h"
#include "train/distributed/agreement.h"
#include "train/distributed/launcher.h"

namespace propane::commands {
namespace {

// Changes whenever what the ranks send each other does.
constexpr int kProtocol = 2;

void add_fields(JsonValue& facts, const std::string& prefix, const JsonValue& fields) {
  for (const auto& [key, value] : fields.items()) facts[prefix + key] = value;
}

}  // namespace

void check_same_run(const TrainOptions& options, const train::Recipe& recipe,
                    const train::Job& job) {
  if (job.ranks->size() == 1) return;
  const train::Settings& settings = job.settings;
  JsonValue facts = {
      {"the version of propane's protocol", kProtocol},
      {"--batch-size", settings.batch_size},
      {"--eval-every", settings.eval_every},
      {"--save-every", settings.save_every},
      {"--val-tokens", settings.val_tokens},
      {"--loss-scale", options.loss_scale},
      // As given: under `auto`, unlike CPUs each take their fastest, and all sum in fp32.
      {"--precision", options.device.precision ? name_of(*options.device.precision) : "auto"},
      {"--no-scaling", !options.device.scaling}};
  add_fields(facts, "--", recipe.fixed);
  add_fields(facts, "--", recipe.adjustable);
  add_fields(facts, "the model's ", JsonValue::parse(model::print_config(recipe.config)));
  if (job.validation) facts["the validation data"] = train::fingerprint_windows(*job.validation);
  train::require_same(*job.ranks, facts);
}

void check_same_device(train::Ranks& ranks, const Device& device, const runtime::Session& session,
                       const Notify& notify) {
  if (ranks.size() == 1) return;
  train::require_same(ranks, {{"--device", device.name()}});
  // Gradients carry a factor of 1 / rows until the update, so only equal ones can be summed.
  train::require_same(
      ranks, {{"the number of rows that the chip takes at once", session.schedule().pass.rows}});

  const std::vector<std::string> advice = ranks.gather_text(
      train::advise_on_cores(train::Cores::read(), train::Launch::read().ranks_here));
  for (size_t rank = 0; rank < advice.size(); ++rank) {
    if (!advice[rank].empty()) return notify(fmt::format("rank {}: {}", rank, advice[rank]));
  }
}

}  // namespace propane::commands
