#include "api/run_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace propane::api {

std::map<std::string, std::string> list_settings(const TrainOptions& options, const train::Job& job,
                                                 const std::optional<model::Lora>& lora,
                                                 const std::string& device) {
  std::map<std::string, std::string> flags;
  const auto add = [&](const char* flag, const auto& value, bool applies = true) {
    if (applies) flags[flag] = fmt::format("{}", value);
  };
  const train::Settings& settings = job.settings;
  add("model", options.model);
  add("tokenizer", options.tokenizer, !options.tokenizer.empty());
  add("data", options.data.string());
  add("mask-prompt", true, options.reading.mask_prompt);
  add("val-fraction", options.val_fraction);
  add("steps", job.steps);
  add("batch-size", settings.batch_size);
  add("accum", settings.accum);
  add("seq-len", job.train.seq());
  add("no-shuffle", true, !settings.shuffle);
  add("seed", settings.seed);
  add("lr", settings.schedule.peak);
  add("warmup", settings.schedule.warmup);
  add("schedule", settings.schedule.decay == train::Decay::kCosine ? "cosine" : "constant");
  add("weight-decay", settings.weight_decay);
  add("clip", settings.clip);
  add("residual-scale", options.residual_scale, options.residual_scale != 1);
  if (lora) {
    add("lora-rank", lora->rank);
    add("lora-alpha", lora->alpha);
    add("lora-targets", fmt::format("{}", fmt::join(lora->targets, ",")));
  }
  const DeviceOptions& how = options.device;
  add("device", device);
  add("plan", name_of(how.plan), device != "cpu");
  add("no-scaling", true, !how.scaling);
  add("no-bake", true, !how.bake);
  add("recompute", true, how.recompute);
  return flags;
}

}  // namespace propane::api
