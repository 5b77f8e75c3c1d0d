#include "api/model_source.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/text_input.h"
#include "formats/adapter.h"
#include "formats/hub/repository.h"
#include "formats/llama2c_tokenizer.h"
#include "formats/model_file.h"
#include "model/config_json.h"
#include "model/decoder.h"
#include "model/presets.h"
#include "model/weights.h"
#include "train/checksum.h"

namespace propane::api {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultSequenceLength = 256;

[[noreturn]] void refuse_missing(const std::string& name) {
  throw Error(
      "--model {}: is no file, folder or preset; check the path, give a hub name in full "
      "(owner/name), or choose from {}",
      name, fmt::join(model::preset_names(), ", "));
}

[[noreturn]] void refuse_folder(const std::string& name) {
  if (exists(fs::path(name) / formats::kAdapterConfigFile)) {
    throw Error(
        "{}: is a LoRA adapter, not a whole model; give the run's folder, which has it merged in, "
        "or to generate or chat, give its base as --model and this as --adapter",
        name);
  }
  throw Error("{}: has no {}; give a Hugging Face folder, or a run that has saved", name,
              formats::kConfigFile);
}

model::Config read_config(const fs::path& path, const Notify& notify) {
  const std::string contents = read_text(path);
  return model::parse_config(contents, path.string(), notify);
}

// The config comes first, so that a model which propane cannot run costs no more than that.
ModelSource download(const std::string& name, const Notify& notify, ModelSource::Need need) {
  const auto repository = std::make_shared<formats::hub::Repository>(name, notify);
  const fs::path folder = repository->fetch_config();
  ModelSource source{name, read_config(folder / formats::kConfigFile, notify), folder};
  if (need == ModelSource::Need::kTokenizer) repository->fetch_tokenizer();
  source.pending_download = [repository] { repository->fetch_weights(); };
  return source;
}

std::shared_ptr<const formats::StoredWeights> stored_weights(const ModelSource& source) {
  if (source.stored) return source.stored;
  source.download_weights();
  const graph::Model model = model::build_decoder(source.config);
  return source.stored = std::make_shared<formats::StoredWeights>(
             formats::open_hf_weights(source.folder.value(), source.config, model.parameters()));
}

bool has_learned_positions(const model::Config& config) {
  return config.architecture == model::Architecture::kGpt2;
}

}  // namespace

ModelSource ModelSource::find(const std::string& name, const Notify& notify, Need need) {
  const fs::path path = name;
  if (const std::optional<model::Config> preset = model::find_preset(name)) {
    if (is_directory(path)) {
      notify(fmt::format("--model {0} is the preset; for the folder, give ./{0}", name));
    }
    return {name, *preset};
  }
  if (!exists(path) && formats::hub::is_repository_name(name)) return download(name, notify, need);
  if (!exists(path)) refuse_missing(name);
  if (is_directory(path)) {
    if (!exists(path / formats::kConfigFile)) refuse_folder(name);
    return {name, read_config(path / formats::kConfigFile, notify), path};
  }
  if (extension_of(path) == ".json") return {name, read_config(path, notify)};
  formats::FlatModel model = formats::open_model_file(path, notify);
  return {.name = name,
          .config = model.config,
          .file = path,
          .stored = std::make_shared<formats::StoredWeights>(std::move(model.weights))};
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
  train::Checksum checksum;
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
  if (!folder) return all;
  all.push_back(*folder / formats::kShardIndexFile);
  for (const std::string_view part : formats::hf_file_names()) all.push_back(*folder / part);
  if (pending_download) return all;
  const auto weights = stored_weights(*this);
  for (const formats::WeightFile& shard : weights->files) all.emplace_back(shard.name());
  return all;
}

fs::path ModelSource::tokenizer_path() const {
  if (folder) return *folder / "tokenizer.json";
  return file ? formats::find_tokenizer_bin(*file, config.vocab_size).value_or("") : "";
}

formats::Files ModelSource::tokenizer_files() const {
  if (folder) return formats::read_tokenizer_files(*folder);
  const fs::path path = tokenizer_path();
  if (path.empty()) return {};
  return formats::convert_tokenizer_bin(MappedFile(path).bytes(), path.string(), config.vocab_size);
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
  if (has_learned_positions(config)) {
    throw Error("{0} {1}: {2} has learned positions for only {3} tokens; give {3} or fewer", flag,
                length, name, config.max_positions);
  }
  if (!is_random()) {
    notify(fmt::format("{} tokens are more than the {} that {} was made for", length,
                       config.max_positions, name));
  }
  return length;
}

void ModelSource::check_generation(int64_t prompt_tokens, int64_t max_tokens, int64_t context,
                                   const Notify& notify) const {
  const int64_t limit = config.max_positions;
  if (const int64_t seen = context > 0 ? context : limit; prompt_tokens > seen) {
    throw Error("--prompt: has {} tokens, and {} is {}; shorten it{}", prompt_tokens,
                context > 0 ? "--context" : "the model's context", seen,
                seen < limit ? ", or raise --context" : "");
  }
  if (prompt_tokens + max_tokens <= limit || (context > 0 && context <= limit)) return;
  if (has_learned_positions(config)) {
    throw Error(
        "--max-tokens {0}: with the prompt's {1}, that is more than the {2} positions that {3} "
        "has learned; ask for fewer, or add --context {2}",
        max_tokens, prompt_tokens, limit, name);
  }
  if (context > 0) return;
  notify(fmt::format("{0} was made for {1} tokens; to stay within them, add --context {1}", name,
                     limit));
}

}  // namespace propane::api
