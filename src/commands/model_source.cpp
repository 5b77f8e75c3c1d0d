#include "commands/model_source.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"
#include "base/staged_folder.h"
#include "base/text_input.h"
#include "formats/adapter.h"
#include "formats/adapter_settings.h"
#include "formats/folder_contents.h"
#include "formats/hub/repository.h"
#include "formats/llama2c_tokenizer.h"
#include "formats/model_file.h"
#include "model/config_json.h"
#include "model/decoder.h"
#include "model/presets.h"
#include "model/weights.h"
#include "text/tokenizer_files.h"
#include "train/run_folder.h"

namespace propane::commands {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultSequenceLength = 256;

[[noreturn]] void refuse_missing(const std::string& name) {
  throw Error(
      "--model {}: is no file, folder or preset; check the path, give a hub name in full "
      "(owner/name), or choose from {}",
      name, fmt::join(model::preset_names(), ", "));
}

struct Context {
  ModelSource::Need need = ModelSource::Need::kTokenizer;
  bool trains = false;
  bool resumes = false;
  bool takes_adapter = false;
  fs::path adapter;
};

bool holds_adapter(const fs::path& folder) { return exists(folder / formats::kAdapterConfigFile); }

model::Config read_config(const fs::path& folder) {
  const fs::path file = folder / formats::kConfigFile;
  return model::parse_config(read_text(file), file.string());
}

ModelSource open_folder(const std::string& name, const Context& context) {
  const fs::path folder = name, config = folder / formats::kConfigFile;
  if (!exists(config) &&
      (holds_adapter(folder) || holds_adapter(folder / train::RunFolder::kAdapter))) {
    throw Error(
        "{}: is a LoRA adapter, not a whole model; give its base as --model and this as --adapter",
        name);
  }
  if (!exists(config)) {
    throw Error("{}: has no {}; give a Hugging Face folder, or a run that has saved", name,
                formats::kConfigFile);
  }
  if (holds_adapter(folder) && !context.resumes && !same_file(folder, context.adapter)) {
    throw Error(
        "{0}: holds an adapter beside the model, which transformers would apply; to use "
        "it, add --adapter {0}, or for the model alone, move {1} away",
        name, formats::kAdapterConfigFile);
  }
  return {name, read_config(folder), folder};
}

// The config comes first, so that a model which propane cannot run costs no more than that.
ModelSource download(const std::string& name, const Notify& notify, const Context& context) {
  const auto repository = std::make_shared<formats::hub::Repository>(name, notify);
  const fs::path folder = repository->fetch_config();
  ModelSource source{name, read_config(folder), folder};
  if (context.need == ModelSource::Need::kTokenizer) repository->fetch_tokenizer();
  if (holds_adapter(folder) && !context.resumes) {
    throw Error(
        "{0}: holds an adapter beside the model, which may or may not be merged into it; run "
        "`hf download {0} --local-dir DIR`, and give that folder",
        name);
  }
  source.pending_download = [repository] { repository->fetch_weights(); };
  return source;
}

// A checkpoint has no tokenizer, and an adapter's has no base, so its run supplies them.
fs::path run_of(const fs::path& checkpoint) {
  const fs::path run = canonical(checkpoint).parent_path().parent_path();
  return train::RunFolder::holds_run(run) ? proximate(run) : fs::path();
}

fs::path adapter_of(const fs::path& checkpoint) {
  const fs::path run = run_of(checkpoint);
  if (!run.empty() && holds_adapter(run / train::RunFolder::kAdapter)) return run;
  throw Error("{}: holds an adapter, which needs its run's {}; leave it in that run's folder",
              checkpoint.string(), formats::kAdapterConfigFile);
}

ModelSource open_checkpoint(const std::string& name, const Notify& notify, const Context& context) {
  const auto checkpoint = std::make_shared<const train::CheckpointWeights>(name);
  if (context.trains || (checkpoint->holds_adapter() && !context.takes_adapter)) {
    throw Error(
        "{}: is a checkpoint; give its run's folder, or make it a model with `propane export`",
        name);
  }
  if (!checkpoint->holds_adapter()) {
    ModelSource source{name, checkpoint->config()};
    if (const fs::path run = run_of(name); !run.empty() && exists(run / formats::kConfigFile))
      source.folder = run;
    source.stored = std::make_shared<formats::StoredWeights>(
        checkpoint->map(model::build_decoder(source.config).parameters()));
    return source;
  }
  const std::string base = formats::AdapterSettings(adapter_of(name) / train::RunFolder::kAdapter /
                                                    formats::kAdapterConfigFile)
                               .base();
  if (!context.adapter.empty() ||
      !(is_directory(fs::path(base)) || formats::hub::is_repository_name(base))) {
    throw Error("{}: holds only an adapter; give its base as --model and this as --adapter", name);
  }
  return ModelSource::find_with_adapter(base, name, notify);
}

ModelSource find_source(const std::string& name, const Notify& notify, const Context& context) {
  const fs::path path = name;
  if (const std::optional<model::Config> preset = model::find_preset(name)) {
    if (!context.resumes && (is_regular_file(path) || exists(path / formats::kConfigFile))) {
      throw Error(
          "--model {0}: names both a preset and a saved model; give ./{0} for the saved model, or "
          "rename it to use the preset",
          name);
    }
    return {name, *preset};
  }
  if (!exists(path) && formats::hub::is_repository_name(name)) {
    return download(name, notify, context);
  }
  if (!exists(path)) refuse_missing(name);
  if (is_directory(path)) return open_folder(name, context);
  if (extension_of(path) == ".json") {
    return {name, model::parse_new_config(read_text(path), name, !context.resumes)};
  }
  if (train::is_checkpoint(path)) return open_checkpoint(name, notify, context);
  formats::FlatModel model = formats::open_model_file(path, notify);
  return {.name = name,
          .config = model.config,
          .file = path,
          .stored = std::make_shared<formats::StoredWeights>(std::move(model.weights))};
}

// A saved tokenizer brings all of its settings and templates, so none of the earlier ones stay.
void overlay(formats::Files own, formats::Files& files) {
  if (own.contains(text::kTokenizerConfigFile)) {
    std::erase_if(files, [](const auto& file) {
      return file.first != text::kTokenizerFile && file.first != formats::kGenerationFile;
    });
  }
  own.merge(files);
  files = std::move(own);
}

std::shared_ptr<const formats::StoredWeights> stored_weights(const ModelSource& source) {
  if (source.stored) return source.stored;
  source.download_weights();
  const graph::Model model = model::build_decoder(source.config);
  return source.stored = std::make_shared<formats::StoredWeights>(
             formats::open_hf_weights(source.folder.value(), source.config, model.parameters()));
}

}  // namespace

ModelSource ModelSource::find(const std::string& name, const Notify& notify, Need need) {
  return find_source(name, notify, {.need = need});
}

ModelSource ModelSource::find_for_run(const std::string& name, bool resumes, const Notify& notify) {
  ModelSource source = find_source(name, notify, {.trains = true, .resumes = resumes});
  if (const std::vector<std::string> fields = model::dropout_fields(source.config);
      !fields.empty()) {
    notify(fmt::format("{}: propane trains without dropout, whatever is in {}", name,
                       fmt::join(fields, ", ")));
  }
  return source;
}

ModelSource ModelSource::find_with_adapter(const std::string& name, const fs::path& adapter,
                                           const Notify& notify) {
  ModelSource source = find_source(name, notify, {.takes_adapter = true, .adapter = adapter});
  if (adapter.empty()) return source;
  source.adapter = adapter;
  if (!train::is_checkpoint(adapter)) return source;
  source.adapter_checkpoint = std::make_shared<const train::CheckpointWeights>(adapter);
  if (!source.adapter_checkpoint->holds_adapter()) {
    throw Error("--adapter {}: holds a whole model; give it as --model", adapter.string());
  }
  source.adapter = adapter_of(adapter);
  return source;
}

Frozen ModelSource::weights(uint64_t seed) const {
  if (is_random()) return {DType::kF32, model::random_weights(config, seed)};
  const auto files = stored_weights(*this);
  return {config.residual_scale == 1 ? files->dtype() : DType::kF32,
          [files, scaled = config](const graph::Parameter& parameter, int64_t first_row,
                                   std::span<float> values) {
            files->read(parameter, first_row, values);
            const float factor = model::folding_factor(scaled, parameter);
            if (factor == 1) return;
            for (float& value : values) value /= factor;
          }};
}

DType ModelSource::least_dtype() const {
  return pending_download ? DType::kBF16 : weights(0).dtype;
}

std::string ModelSource::fingerprint() const {
  if (is_random()) return "random weights";
  Checksum checksum;
  size_t size = 0;
  const auto weights = stored_weights(*this);
  for (const formats::WeightFile& part : weights->files) {
    part.scan(part.bytes(), [&](Bytes piece) { checksum.add(piece); });
    size += part.bytes().size();
  }
  return fmt::format("{} bytes, checksum {:016x}", size, checksum.value());
}

void ModelSource::download_weights() const {
  if (pending_download) pending_download();
  pending_download = nullptr;
}

std::vector<fs::path> ModelSource::paths() const {
  std::vector<fs::path> all = {name, tokenizer_path()};
  for (const fs::path& place : adapter_folders()) {
    for (const std::string& part : formats::model_file_names(place)) all.push_back(place / part);
  }
  if (!folder) return all;
  all.push_back(*folder / formats::kShardIndexFile);
  for (const std::string_view part : formats::hf_file_names()) all.push_back(*folder / part);
  if (pending_download) return all;
  const auto weights = stored_weights(*this);
  for (const formats::WeightFile& shard : weights->files) all.emplace_back(shard.name());
  return all;
}

std::vector<fs::path> ModelSource::adapter_folders() const {
  if (adapter.empty()) return {};
  const fs::path above = adapter / "..", within = adapter / train::RunFolder::kAdapter;
  if (holds_adapter(within)) return {adapter, within};
  if (same_file(above / train::RunFolder::kAdapter, adapter) &&
      exists(above / train::RunFolder::kMetrics)) {
    return {above, adapter};
  }
  return {adapter};
}

fs::path ModelSource::tokenizer_path() const {
  fs::path path = folder ? *folder / text::kTokenizerFile : "";
  if (file) path = formats::find_tokenizer_bin(*file, config.vocab_size).value_or("");
  for (const fs::path& place : adapter_folders()) {
    if (exists(place / text::kTokenizerFile)) path = place / text::kTokenizerFile;
  }
  return path;
}

formats::Files ModelSource::tokenizer_files() const {
  formats::Files files;
  if (folder) {
    files = formats::read_tokenizer_files(*folder);
  } else if (const fs::path path = tokenizer_path(); path.extension() == ".bin") {
    files =
        formats::convert_tokenizer_bin(MappedFile(path).bytes(), path.string(), config.vocab_size);
  }
  for (const fs::path& place : adapter_folders()) {
    overlay(formats::read_tokenizer_files(place), files);
  }
  return files;
}

Json ModelSource::generation_settings() const {
  if (!folder) return Json::parse("{}", name, "");
  const bool has_own = exists(*folder / formats::kGenerationFile);
  const fs::path path = *folder / (has_own ? formats::kGenerationFile : formats::kConfigFile);
  return Json::parse(read_text(path), path.string(), "correct the file");
}

void ModelSource::load(uint64_t seed, runtime::TensorSet& weights) const {
  model::read_all(weights.parameters(), this->weights(seed).read, weights.all());
}

void ModelSource::warn_if_random(const Notify& notify) const {
  if (is_random()) notify(fmt::format("{} has random weights; a trained model is a folder", name));
}

int64_t ModelSource::sequence_length(std::optional<int64_t> asked, const Notify& notify,
                                     std::string_view flag) const {
  const int64_t length = asked.value_or(std::min(kDefaultSequenceLength, config.max_positions));
  if (length <= config.max_positions) return length;
  if (model::build_decoder(config).most_positions()) {
    throw Error("{0} {1}: {2} has learned positions for only {3} tokens; give {3} or fewer", flag,
                length, name, config.max_positions);
  }
  if (!is_random()) {
    notify(fmt::format("{} tokens are more than the {} that {} was made for", length,
                       config.max_positions, name));
  }
  return length;
}

}  // namespace propane::commands
