#include "commands/export.h"

#include <algorithm>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/staged_folder.h"
#include "commands/commands.h"
#include "commands/endings.h"
#include "commands/modelfile.h"
#include "commands/vocabulary.h"
#include "formats/folder_contents.h"
#include "formats/gguf_model.h"
#include "formats/llama2c.h"
#include "formats/llama2c_tokenizer.h"
#include "model/decoder.h"
#include "train/run_folder.h"

namespace propane::commands {
namespace {

namespace fs = std::filesystem;
using formats::GgmlType;

using Format = ExportOptions::Format;

class Export {
 public:
  Export(const ModelParts& parts, const ExportOptions& options, const ExportHooks& hooks)
      : parts_(parts),
        options_(options),
        hooks_(hooks),
        notify_(hooks.notify),
        source_(parts.source),
        tokenizer_(parts.tokenizer),
        config_(source_.config),
        model_(model::build_decoder(config_)) {
    // A larger model with random weights is yet to be given its tokenizer.
    if (config_.vocab_size != text::kByteVocabulary) tokenizer_.forget_assumed_bytes();
  }

  std::vector<fs::path> to_hf() {
    const GgmlType type = options_.dtype.value_or(GgmlType::kF32);
    if (type == GgmlType::kQ8_0) throw Error("--dtype q8_0: is only for GGUF; use --format gguf");
    if (exists(options_.out) && !is_directory(options_.out)) {
      throw Error("--out {}: is a file; give the name of a folder", options_.out.string());
    }
    const SavedModel saved =
        describe_saved_model(source_, tokenizer_, config_, taught_to_adapter(source_, tokenizer_));
    std::optional<FolderLock> lock;
    if (exists(options_.out)) lock.emplace(options_.out);
    const std::vector<std::string> names = formats::model_file_names(options_.out);
    StagedFolder::check(options_.out, names, inputs(), options_.overwrite);
    if (train::RunFolder::holds_run(options_.out)) {
      throw Error(
          "--out {}: holds a run, whose checkpoints and adapter belong to its own model; "
          "choose another folder",
          options_.out.string());
    }
    const fs::path real = resolved(options_.out);
    if (train::RunFolder::holds_run(real.parent_path()) &&
        (real.filename() == train::RunFolder::kAdapter ||
         real.filename() == train::BestFolder::kName)) {
      throw Error("--out {}: is a part of the run that holds it; choose another folder",
                  options_.out.string());
    }
    StagedFolder staged = stage(options_.out, names, type);
    formats::write_hf_folder(staged.path(), saved.config, model_.parameters(), weights(),
                             saved.files, formats::dtype_of(type));
    return staged.commit();
  }

  std::vector<fs::path> to_gguf() {
    formats::check_gguf_holds(config_, source_.name);
    const std::string name = output_file_name(options_.out);
    const GgmlType type = options_.dtype.value_or(GgmlType::kF16);
    const std::optional<formats::Vocabulary> words = vocabulary(Format::kGguf);
    StagedFolder staged = stage(options_.out.parent_path(), {name}, type);
    AtomicFile file(staged.path() / name);
    formats::write_gguf(options_.out.stem(), config_, words, weights(), type,
                        [&](Bytes piece) { file.write(piece); });
    file.commit();
    if (words) stage_modelfile(options_.out, staged.path(), *words, source_, tokenizer_, notify_);
    return staged.commit();
  }

  std::vector<fs::path> to_llama2c() {
    formats::check_llama2c_holds(config_, source_.name);
    if (options_.dtype.value_or(GgmlType::kF32) != GgmlType::kF32) {
      throw Error("--dtype: llama2.c's run.c reads only f32; leave it out, or use --format gguf");
    }
    const std::string name = output_file_name(options_.out);
    const std::string tokenizer_name = formats::tokenizer_bin_for(name);
    StagedFolder staged = stage(options_.out.parent_path(), {name, tokenizer_name}, GgmlType::kF32);
    if (tokens_are_bytes()) {
      notify_("run.c puts byte 1 and a space before a prompt, which must be ASCII");
      write_file(staged.path() / tokenizer_name, formats::byte_tokenizer_bin());
    } else if (const std::optional<formats::Vocabulary> words = vocabulary(Format::kLlama2c)) {
      write_file(staged.path() / tokenizer_name, formats::print_tokenizer_bin(*words));
      if (std::ranges::count(words->ends, 1) == 0) {
        notify_("the model ends a text with </s>, at which run.c stops only in chat mode");
      }
    }
    AtomicFile file(staged.path() / name);
    formats::write_llama2c(config_, weights(), [&](Bytes piece) { file.write(piece); });
    file.commit();
    return staged.commit();
  }

 private:
  [[nodiscard]] StagedFolder stage(const fs::path& folder, std::vector<std::string> names,
                                   GgmlType type) {
    StagedFolder::check(folder, names, inputs(), options_.overwrite);
    check_disk_space(folder, type);
    read_ = parts_.weights().merged();  // This may download them.
    hooks_.on_writing();
    return {folder, std::move(names), inputs(), options_.overwrite};
  }

  [[nodiscard]] std::vector<fs::path> inputs() const {
    std::vector<fs::path> paths = source_.paths();
    paths.push_back(tokenizer_.path());
    return paths;
  }

  // A config.json can ask for any amount.
  void check_disk_space(const fs::path& folder, GgmlType type) const {
    const double width =
        type == GgmlType::kQ8_0 ? 1 : static_cast<double>(size_of(formats::dtype_of(type)));
    const double needed = width * static_cast<double>(total_elements(model_.parameters()));
    std::error_code unknown;
    const auto free = static_cast<double>(space(nearest_existing(folder), unknown).available);
    if (unknown || needed <= free) return;
    throw Error("--out {}: needs at least {:.1f} GB, and its disk has {:.1f}; free some disk space",
                options_.out.string(), needed / 1e9, free / 1e9);
  }

  [[nodiscard]] model::ReadRows weights() {
    source_.warn_if_random(notify_);
    return [this](const graph::Parameter& parameter, int64_t first_row, std::span<float> values) {
      hooks_.on_progress(elements_read_, total_elements(model_.parameters()));
      read_(parameter, first_row, values);
      elements_read_ += std::ssize(values);
    };
  }

  // A run's folder has the byte tokenizer as a file like any other.
  [[nodiscard]] bool tokens_are_bytes() const {
    return config_.vocab_size == text::kByteVocabulary && tokenizer_.spec() != nullptr &&
           text::describes_bytes(*tokenizer_.spec());
  }

  [[nodiscard]] std::optional<formats::Vocabulary> vocabulary(Format format) const {
    if (tokenizer_.exists()) return vocabulary_of(source_, tokenizer_, format == Format::kGguf);
    notify_(fmt::format(
        "{} has no tokenizer, and so neither has the export; to add one, give --tokenizer",
        source_.name));
    return std::nullopt;
  }

  const ModelParts& parts_;
  const ExportOptions& options_;
  const ExportHooks& hooks_;
  const Notify& notify_;
  const ModelSource& source_;
  TokenizerSource tokenizer_;
  const model::Config& config_;
  graph::Model model_;
  model::ReadRows read_;
  int64_t elements_read_ = 0;
};

struct ExportCommand : ModelOptions, ExportOptions {};

ExitStatus run(const ExportCommand& options, Console& console) {
  exit_on_signal();
  const auto on_progress = [&](int64_t done, int64_t total) {
    constexpr int64_t kMillion = 1'000'000;
    if (stop_requested()) throw Interrupted();
    console.progress("million weights", done / kMillion, ceil_div(total, kMillion), "");
  };
  std::vector<std::string> files;
  std::string lines;
  uintmax_t bytes = 0;
  FoundModel model(options, console.notifier());
  for (const fs::path& path :
       export_model(model.parts(), options, {console.notifier(), defer_signals, on_progress})) {
    lines += files.emplace_back(path.string()) + "\n";
    bytes += file_size(path);
  }
  return console.finish({{"files", files}, {"bytes", bytes}}, lines);
}

}  // namespace

std::vector<fs::path> export_model(const ModelParts& model, const ExportOptions& options,
                                   const ExportHooks& hooks) {
  Export job(model, options, hooks);
  return options.format == Format::kHf     ? job.to_hf()
         : options.format == Format::kGguf ? job.to_gguf()
                                           : job.to_llama2c();
}

void add_export_flags(Command& command, ExportOptions& options) {
  command.path("--out", options.out, "The folder or file to write").required();
  command
      .choice("--format", options.format,
              {{"hf", Format::kHf}, {"gguf", Format::kGguf}, {"llama2c", Format::kLlama2c}},
              "A Hugging Face folder, a GGUF file, or a llama2.c model with its tokenizer")
      .required();
  command.choice<std::optional<GgmlType>>(
      "--dtype", options.dtype,
      {{"f32", GgmlType::kF32},
       {"f16", GgmlType::kF16},
       {"bf16", GgmlType::kBF16},
       {"q8_0", GgmlType::kQ8_0}},
      "Of the weights; q8_0 is for GGUF (default: f16 in GGUF, and f32 elsewhere)");
  command.toggle("--overwrite", options.overwrite, "Replace what is there");
  add_threads(command);
}

Command export_command() {
  Command command{
      .name = "export",
      .summary = "Write a model for transformers, llama.cpp, Ollama or llama2.c",
      .example = "propane export --model run --format gguf --dtype q8_0 --out run.gguf"};
  ExportCommand& options = command.bind(run);
  add_model_flags(command, options);
  add_export_flags(command, options);
  return command;
}

}  // namespace propane::commands
