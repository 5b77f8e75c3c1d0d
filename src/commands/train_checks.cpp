#include "commands/train_checks.h"

#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>

#include "base/staged_folder.h"
#include "commands/train_options.h"
#include "runtime/trace_file.h"
#include "train/distributed/agreement.h"
#include "train/distributed/launcher.h"
#include "train/run_folder.h"

namespace propane::commands {
namespace {

namespace fs = std::filesystem;

void check_trace(const TrainOptions& options) {
  if (options.trace.empty()) return;
  const auto refuse = [&](std::string_view cause) {
    throw Error("--trace {}: {}; choose another path", options.trace.string(), cause);
  };
  runtime::TraceFile::check_replaceable(options.trace);
  const fs::path file = resolved(options.trace), out = resolved(options.out);
  if (!options.trace.has_filename() || is_within(out, file)) refuse("names a folder");
  for (const std::string& name : train::RunFolder::entry_names(out)) {
    if (is_within(file, out / name) || file == (out / name).concat(".tmp")) {
      refuse("is a name that the run itself uses");
    }
  }
  if (is_within(file, resolved(options.data))) refuse("is in --data, and would be read as data");
  if (!options.val_data.empty() && is_within(file, resolved(options.val_data)))
    refuse("is in --val-data, and would be read as data");
  if (!exists(file.parent_path()) && is_within(out, file.parent_path())) return;  // Yet to be made.
  const fs::path needed = exists(file) ? file : file.parent_path() / "";
  if (access(needed.c_str(), W_OK) != 0) {
    refuse(fmt::format("cannot be written ({})", std::strerror(errno)));
  }
}

}  // namespace

void check_flags(const TrainOptions& options) {
  const auto refuse_both = [](bool both, const char* flags) {
    if (both) throw Error("{}: contradict each other; give one of them", flags);
  };
  if (options.model.empty() || options.data.empty()) {
    throw Error("{}: is required, unless --resume finds a run in --out; see `propane train --help`",
                options.model.empty() ? "--model" : "--data");
  }
  refuse_both(options.steps && options.epochs, "--steps and --epochs");
  refuse_both(options.resume && options.overwrite, "--resume and --overwrite");
  refuse_both(options.loss_scale && !options.device.scaling, "--loss-scale and --no-scaling");
  if (options.settings.patience > 0) {
    refuse_both(options.settings.eval_every == 0, "--patience and --eval-every 0");
    refuse_both(options.val_fraction == 0 && options.val_data.empty(),
                "--patience and --val-fraction 0");
  }
  const char* lora_flag = options.lora_flag();
  if (lora_flag != nullptr && options.residual_scale != 1) {
    throw Error("--residual-scale: changes weights that {} freezes; give one of them", lora_flag);
  }
  if (lora_flag == nullptr && (!options.merges || options.lora_dropout > 0)) {
    throw Error("{}: has no effect without LoRA; add --lora-rank, such as 8",
                options.merges ? "--lora-dropout" : "--no-merge");
  }
  if (options.settings.sample_every == 0 && options.sample != SampleOptions{}) {
    throw Error(
        "--sample-prompt, --sample-tokens and --sample-temperature: are for samples; add "
        "--sample-every");
  }
  int exponent = 0;
  if (options.loss_scale && std::frexp(*options.loss_scale, &exponent) != 0.5) {
    throw Error("--loss-scale: {} is not a power of two; give one, such as {}", *options.loss_scale,
                std::ldexp(1.0, exponent));
  }
}

void check_outputs(const TrainOptions& options, const TrainInputs& inputs) {
  data::Paths paths = inputs.reader.paths();
  for (const fs::path& path : inputs.source.paths()) paths.push_back(path);
  paths.insert(paths.end(), {inputs.tokenizer.path(), options.reading.chat_template});
  for (const std::string& name : train::RunFolder::entry_names(options.out)) {
    check_not_an_input(options.out / name, paths);
  }
  for (const auto& [flag, folder] :
       {std::pair{"--data", options.data}, {"--val-data", options.val_data}}) {
    if (!is_directory(folder) || !is_within(resolved(options.out), resolved(folder))) continue;
    throw Error(
        "--out {}: is inside {} {}, where its files would be read as data; choose a folder outside "
        "it",
        options.out.string(), flag, folder.string());
  }
  check_trace(options);
}

void check_progress(const TrainOptions& options, const train::Job& job,
                    const train::Progress& progress, const Notify& notify) {
  if (progress.step > job.steps) {
    throw Error("{}: is at step {}, past the {} asked for; raise --steps, or choose another --out",
                options.out.string(), progress.step, job.steps);
  }
  if (progress.best && job.validation &&
      progress.best->windows != job.settings.val_windows(*job.validation)) {
    throw Error(
        "--val-tokens: is not the run's own, so no loss could be compared with its best; leave the "
        "flag out");
  }
  if (job.settings.schedule.warmup > job.steps) {
    notify(fmt::format(
        "--warmup {} is longer than the run, which ends at step {} without reaching --lr",
        job.settings.schedule.warmup, job.steps));
  }
}

void check_same_job(const TrainOptions& options, const train::Recipe& recipe,
                    const train::Job& job) {
  if (job.ranks->size() == 1) return;
  JsonValue facts = list_shared_facts(options, recipe);
  if (job.validation) facts["the validation data"] = train::fingerprint_windows(*job.validation);
  train::require_same(*job.ranks, facts);
}

void check_same_device(train::Ranks& ranks, const std::string& device,
                       const runtime::Session& session, const Notify& notify) {
  if (ranks.size() == 1) return;
  train::require_same(ranks, {{"--device", device}});
  // Gradients carry a factor of 1 / rows until the update, so only equal ones can be summed.
  train::require_same(ranks, {{"the number of rows that the chip takes at once",
                               session.schedule().decisions.micro_batch.rows}});

  const std::vector<std::string> advice = ranks.gather_text(
      train::advise_on_cores(train::Cores::read(), train::Launch::read().ranks_here, "--threads"));
  for (size_t rank = 0; rank < advice.size(); ++rank) {
    if (!advice[rank].empty()) return notify(fmt::format("rank {}: {}", rank, advice[rank]));
  }
}

}  // namespace propane::commands
