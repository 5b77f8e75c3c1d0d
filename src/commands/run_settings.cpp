#include "commands/run_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace propane::commands {

std::map<std::string, std::string> list_settings(const TrainOptions& options, const train::Job& job,
                                                 const std::optional<model::Lora>& lora,
                                                 const std::string& device) {
  std::map<std::string, std::string> flags = options.given;
  // These belong to one call or one machine, or have become the steps and the checkpoint's scale.
  for (const char* flag :
       {"out", "resume", "overwrite", "trace", "threads", "epochs", "loss-scale"}) {
    flags.erase(flag);
  }
  const auto add = [&](const char* flag, const auto& value) {
    flags[flag] = fmt::to_string(value);
  };
  const train::Settings& settings = job.settings;
  add("val-fraction", options.val_fraction);
  add("steps", job.steps);
  add("batch-size", settings.batch_size);
  add("accum", settings.accum);
  add("seq-len", job.train.seq());
  add("seed", settings.seed);
  add("lr", settings.schedule.peak);
  add("warmup", settings.schedule.warmup);
  add("schedule", settings.schedule.decay == train::Decay::kCosine ? "cosine" : "constant");
  add("weight-decay", settings.weight_decay);
  add("clip", settings.clip);
  if (lora) {
    add("lora-rank", lora->rank);
    add("lora-alpha", lora->alpha);
    add("lora-targets", fmt::join(lora->targets, ","));
  }
  add("device", device);
  if (device != "cpu") add("plan", name_of(options.device.plan));
  return flags;
}

std::optional<double> val_bytes_per_token(const train::Job& job, const TokenizerSource& tokenizer) {
  if (!job.validation || tokenizer.spec() == nullptr) return std::nullopt;
  std::vector<int64_t> lengths(tokenizer.get().size());
  for (int32_t id = 0; id < std::ssize(lengths); ++id)
    lengths[id] = std::ssize(tokenizer.get().decode(id));
  for (const text::AddedToken& token : tokenizer.spec()->added) {
    if (token.special) lengths[token.id] = 0;
  }
  const data::Windows& windows = *job.validation;
  const int64_t count = job.settings.val_windows(windows);
  std::vector<int32_t> inputs(windows.seq()), targets(windows.seq());
  int64_t bytes = 0, tokens = 0;
  for (int64_t i = 0; i < count; ++i) {
    windows.read(windows.spread(i, count), 0, inputs, targets);
    for (const int32_t id : targets) {
      if (id == data::kNoTarget) continue;
      ++tokens;
      bytes += id < std::ssize(lengths) ? lengths[id] : 0;
    }
  }
  if (bytes == 0) return std::nullopt;
  return static_cast<double>(bytes) / static_cast<double>(tokens);
}

}  // namespace propane::commands
