// `propane export` and `logits`
#include "commands/export.h"

#include <memory>

#include "base/error.h"
#include "base/json_writer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/signals.h"
#include "commands/shared_flags.h"

namespace propane::cli {
namespace {

struct ExportFlags : commands::ExportOptions {
  bool json = false;
};

struct LogitsFlags : commands::LogitsOptions {
  bool json = false;
};

struct StopRequested : std::exception {};

// Once files are being written, a signal unwinds the stack, so that they are removed.
ExitStatus write_output(const char* unit, int64_t unit_size,
                        const std::function<std::string(const commands::OutputHooks&)>& write) {
  exit_on_signal();
  Console console;
  const auto on_progress = [&](int64_t done, int64_t total) {
    if (stop_requested()) throw StopRequested();
    console.progress(unit, done / unit_size, ceil_div(total, unit_size), "");
  };
  try {
    const std::string result = write(
        {.notify = console.notifier(), .on_start = defer_signals, .on_progress = on_progress});
    console.clear();
    print_result(result);
    return kDone;
  } catch (const StopRequested&) {
    return kInterrupted;
  }
}

ExitStatus run_export(const ExportFlags& flags) {
  return write_output("million weights", 1'000'000, [&](const commands::OutputHooks& hooks) {
    std::vector<std::string> files;
    std::string lines;
    uintmax_t bytes = 0;
    for (const std::filesystem::path& path : commands::export_model(flags, hooks)) {
      lines += files.emplace_back(path.string()) + "\n";
      bytes += file_size(path);
    }
    return flags.json ? json_line({{"files", files}, {"bytes", bytes}}) + "\n" : lines;
  });
}

ExitStatus run_logits(const LogitsFlags& flags) {
  return write_output("token", 1, [&](const commands::OutputHooks& hooks) {
    const Shape shape = commands::write_logits(flags, hooks);
    if (!flags.json) return fmt::format("{}: {}\n", flags.out.string(), shape.str());
    return json_line({{"tokens", shape[0]}, {"vocab_size", shape[1]}}) + "\n";
  });
}

void add_output_flags(Command& command, commands::OutputOptions& options, std::string out_help,
                      bool& json) {
  command.path("--out", options.out, std::move(out_help)).required();
  command.toggle("--overwrite", options.overwrite, "Replace what is there");
  add_tokenizer(command, options.tokenizer);
  add_seed(command, options.seed);
  add_threads(command);
  add_json(command, json);
}

}  // namespace

Command export_command() {
  using commands::Format;
  using formats::GgmlType;
  auto flags = std::make_shared<ExportFlags>();
  Command command{
      .name = "export",
      .summary = "Write a model for transformers, llama.cpp or llama2.c",
      .example = "propane export --model run --format gguf --dtype q8_0 --out run.gguf"};
  add_model(command, flags->model);
  command
      .choice("--format", flags->format,
              {{"hf", Format::kHf}, {"gguf", Format::kGguf}, {"llama2c", Format::kLlama2c}},
              "A Hugging Face folder, a GGUF file, or a llama2.c model with its tokenizer")
      .required();
  command.choice<std::optional<GgmlType>>(
      "--dtype", flags->dtype,
      {{"f32", GgmlType::kF32},
       {"f16", GgmlType::kF16},
       {"bf16", GgmlType::kBF16},
       {"q8_0", GgmlType::kQ8_0}},
      "Of the weights; q8_0 is for GGUF (default: f16 in GGUF, and f32 elsewhere)");
  add_output_flags(command, *flags, "The folder or file to write", flags->json);
  command.run = [flags] { return run_export(*flags); };
  return command;
}

Command logits_command() {
  auto flags = std::make_shared<LogitsFlags>();
  Command command{.name = "logits",
                  .summary = "Write a model's logits at every position of a text, on the CPU",
                  .example = "propane logits --model run --out logits.npy prompt.txt"};
  command.path("FILE", flags->file, "A text, with no BOS or EOS added, or a token file (.bin)")
      .required();
  add_model(command, flags->model);
  add_output_flags(command, *flags, "The .npy file to write", flags->json);
  command.run = [flags] { return run_logits(*flags); };
  return command;
}

}  // namespace propane::cli
