// `propane bench generate`
#include <fmt/format.h>

#include "commands/calibration.h"
#include "commands/generation_flags.h"
#include "model/decoder.h"
#include "tools/bench/command.h"
#include "tools/bench/generate.h"

namespace propane::tools::bench {
namespace {

struct Flags : BenchFlags {
  std::optional<int64_t> prompt_tokens;
  std::optional<int64_t> new_tokens;
  int64_t sequences = 1;
  commands::LoadOptions loading;
};

ExitStatus run(const Flags& flags, Console& console) {
  const Notify notify = console.notifier();
  const std::string name = flags.model_name();
  const commands::ModelSource source = commands::ModelSource::find(name, notify);
  const int64_t prompt_tokens = flags.prompt_tokens.value_or(flags.small ? 16 : 128);
  const int64_t new_tokens = flags.new_tokens.value_or(flags.small ? 8 : 64);
  const int64_t capacity = source.sequence_length(prompt_tokens + new_tokens, notify,
                                                  "--prompt-tokens plus --max-tokens");
  commands::LoadOptions loading = flags.loading;
  loading.device = flags.device;
  commands::LoadedModel::check_devices(loading);
  commands::TokenizerSource tokenizer("", &source, notify);
  const std::vector<int32_t> calibration = commands::read_calibration(
      flags.device.calibration, [&]() -> auto& { return tokenizer.get(); }, source);

  // This comes first, so that the reference's weights are gone before the decoder copies its own.
  const graph::Model model = model::build_decoder(source.config, model::Lora{});
  const runtime::TensorSet none({});
  runtime::WeightStore store(model, none, source.weights(0));
  const GenerateBench bench(store, prompt_tokens, new_tokens, flags.sequences);
  const commands::LoadedModel loaded(source, loading, capacity, 0, notify, calibration,
                                     static_cast<int>(flags.sequences));
  const Subject subject = subject_of(loaded.device(), loaded.device().backend());
  Report report = bench.run(loaded.decoder(), subject, flags.runs);
  const commands::DeviceNames devices = loaded.devices();
  const std::string_view weights =
      flags.device.quantize != Quantize::kNone
          ? name_of(flags.device.quantize)
          : name_of(devices.decode != "cpu"                 ? DType::kF16
                    : subject.precision == Precision::kBF16 ? DType::kBF16
                                                            : store.frozen().dtype);
  report.title = fmt::format(
      "{} in {}: a prompt of {} tokens ({}), then each of {} more ({}){}", name, weights,
      prompt_tokens, devices.prefill, new_tokens, devices.decode,
      flags.sequences > 1 ? fmt::format(", for {} sequences at once", flags.sequences) : "");
  report.workload.update({{"model", name},
                          {"weights", weights},
                          {"prompt_tokens", prompt_tokens},
                          {"max_tokens", new_tokens},
                          {"batch_size", flags.sequences},
                          {"prefill_device", devices.prefill},
                          {"decode_device", devices.decode}});
  return print_report(report, console);
}

}  // namespace

Command bench_generate_command() {
  Command command{.name = "generate",
                  .summary = "Tokens a second, reading a prompt and decoding after it",
                  .example = "propane bench generate --model openai-community/gpt2 --quantize w8"};
  Flags& flags = command.bind(run);
  add_model(command, flags.model).by_default("stories110m, or tiny with --small");
  command.integer("--prompt-tokens", flags.prompt_tokens, {1, commands::kMaxSequence},
                  "The prompt's length (default: 128)");
  command.integer("--max-tokens", flags.new_tokens, {1, commands::kMaxSequence},
                  "Tokens to decode after it (default: 64)");
  commands::add_sequences(command, flags.sequences);
  add_bench_flags(command, flags);
  add_plan(command, flags.device.plan, flags.device.bake);
  add_quantize(command, flags.device.quantize, flags.device.calibration);
  add_phase_devices(command, flags.loading.prefill_device, flags.loading.decode_device);
  return command;
}

}  // namespace propane::tools::bench
