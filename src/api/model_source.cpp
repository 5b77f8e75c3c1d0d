#include "api/model_source.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "formats/hf_folder.h"
#include "model/config_json.h"
#include "model/decoder.h"
#include "model/presets.h"
#include "model/weights.h"
#include "text/text_file.h"

namespace propane::api {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultSequenceLength = 256;

[[noreturn]] void refuse_missing(const std::string& name) {
  const bool like_hub_name = std::count(name.begin(), name.end(), '/') == 1 &&
                             name.find_first_of("/.~") != 0 && !name.ends_with('/') &&
                             !name.ends_with(".json") && !exists(fs::path(name).parent_path());
  if (like_hub_name) {
    throw Error(
        "--model {0}: does not exist, and propane cannot download hub models yet; fetch it "
        "with `hf download {0} --local-dir DIR`, and give DIR",
        name);
  }
  throw Error("--model {}: is no file, folder or preset; check the path, or choose from {}", name,
              fmt::join(model::preset_names(), ", "));
}

model::Config read_config(const fs::path& path, const Notify& notify) {
  return model::parse_config(text::read_text(path), path.string(), notify);
}

}  // namespace

ModelSource ModelSource::find(const std::string& name, const Notify& notify) {
  const fs::path path = name;
  if (const std::optional<model::Config> preset = model::find_preset(name)) {
    if (is_directory(path)) {
      notify(fmt::format("--model {0} is the preset; for the folder, give ./{0}", name));
    }
    return {name, *preset};
  }
  if (!exists(path)) refuse_missing(name);
  if (is_directory(path)) {
    if (!exists(path / formats::kConfigFile)) {
      throw Error("{}: has no {}; give a Hugging Face folder, or a run that has saved", name,
                  formats::kConfigFile);
    }
    return {name, read_config(path / formats::kConfigFile, notify), path};
  }
  if (text::extension_of(path) == ".json") return {name, read_config(path, notify)};
  if (path.extension() == ".safetensors" || path.extension() == ".ckpt") {
    throw Error("{}: is only part of a model; give the folder that has its config.json", name);
  }
  throw Error(
      "{}: is not a kind of model that propane reads yet; give a Hugging Face folder, a "
      "config.json or a preset",
      name);
}

graph::Model ModelSource::build(int copies) const {
  graph::Model model = model::build_decoder(config);
  const graph::Parameter& last = model.parameters().back();
  const double needed =
      static_cast<double>(last.offset + last.shape.elements()) * sizeof(float) * copies;
  const auto available = static_cast<double>(usable_memory_bytes());
  if (needed > available) {
    throw Error(
        "{}: needs at least {:.1f} GB of memory, and this machine has {:.1f}; use a smaller "
        "model",
        name, needed / 1e9, available / 1e9);
  }
  return model;
}

void ModelSource::load(uint64_t seed, runtime::TensorSet& weights) const {
  const std::vector<graph::Parameter>& parameters = weights.parameters();
  if (folder) {
    formats::HfWeights(*folder, parameters).read(config, parameters, weights.all());
  } else {
    model::initialize(config, parameters, seed, weights.all());
  }
}

runtime::TensorSet ModelSource::load(const graph::Model& model, uint64_t seed,
                                     const Notify& notify) const {
  runtime::TensorSet weights(model.parameters());
  load(seed, weights);
  if (!folder) notify(fmt::format("{} has random weights; a trained model is a folder", name));
  return weights;
}

int64_t ModelSource::sequence_length(std::optional<int64_t> asked, const Notify& notify) const {
  const int64_t length = asked.value_or(std::min(kDefaultSequenceLength, config.max_positions));
  if (folder && length > config.max_positions) {
    notify(fmt::format("{} tokens are more than the {} that {} was made for", length,
                       config.max_positions, name));
  }
  return length;
}

}  // namespace propane::api
