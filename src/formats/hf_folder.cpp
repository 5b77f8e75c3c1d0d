#include "formats/hf_folder.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/json.h"
#include "model/config_json.h"
#include "model/weights.h"

namespace propane::formats {
namespace {

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

constexpr auto kFileNames = std::to_array<std::string_view>({
    kWeightsFile, kConfigFile, "tokenizer.json", "tokenizer_config.json", "tokenizer.model",
    "special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt",
    "chat_template.jinja",
    "generation_config.json",  // It names the tokens that end a reply.
});
constexpr auto kTokenizerFileNames = std::span(kFileNames).subspan(2);

std::filesystem::path find_weights(const std::filesystem::path& folder) {
  std::filesystem::path path = folder / kWeightsFile;
  if (exists(symlink_status(path))) return path;
  if (exists(folder / "model.safetensors.index.json")) {
    throw Error(
        "{}: its weights are in shards, which propane cannot read yet; save it as one file, "
        "with save_pretrained(max_shard_size=\"100GB\")",
        folder.string());
  }
  if (exists(folder / "pytorch_model.bin")) {
    throw Error(
        "{}: its weights are a PyTorch pickle; load it in transformers and save it again, "
        "which writes {}",
        folder.string(), kWeightsFile);
  }
  throw Error("{}: has no {}; for random weights, give {}", folder.string(), kWeightsFile,
              (folder / kConfigFile).string());
}

}  // namespace

HfWeights::HfWeights(const std::filesystem::path& folder,
                     std::span<const graph::Parameter> parameters)
    : path_(find_weights(folder)),
      file_(path_),
      tensors_(file_.bytes(), path_.string()),
      tied_(std::none_of(parameters.begin(), parameters.end(),
                         [](const graph::Parameter& p) { return p.name == kHead; })) {
  std::set<std::string> used;
  for (const graph::Parameter& parameter : parameters) {
    tensors_.require(*used.insert(stored_name(parameter.name)).first, parameter.shape);
  }
  for (const auto& [name, tensor] : tensors_.tensors()) {
    // Old versions saved RoPE's frequencies, which follow from the config.
    if (used.contains(name) || name.ends_with(".rotary_emb.inv_freq")) continue;
    if (name != kHead) {
      throw Error(
          "{}: has a tensor {} for which the model has no place; use the config.json that "
          "came with these weights",
          path_.string(), to_json(name));
    }
    const Bytes embedding = tensors_.tensors().at(kEmbedding).data;
    if (!std::equal(embedding.begin(), embedding.end(), tensor.data.begin(), tensor.data.end())) {
      throw Error(
          "{}: {} differs from the embedding, to which config.json ties it; set "
          "tie_word_embeddings to false",
          path_.string(), kHead);
    }
  }
}

// Some tools keep the head of a tied pair, and drop the embedding.
std::string HfWeights::stored_name(const std::string& name) const {
  const auto& stored = tensors_.tensors();
  return tied_ && name == kEmbedding && !stored.contains(name) && stored.contains(kHead) ? kHead
                                                                                         : name;
}

void HfWeights::read(const model::Config& config, std::span<const graph::Parameter> parameters,
                     std::span<float> weights) const {
  for (const graph::Parameter& parameter : parameters) {
    const std::span<float> values = weights.subspan(parameter.offset, parameter.shape.elements());
    tensors_.read(stored_name(parameter.name), parameter.shape, values);
    if (!model::all_finite(values)) {
      throw Error("{}: {} holds NaN or infinity; use an undamaged copy of the model",
                  path_.string(), parameter.name);
    }
    if (const float factor = model::folding_factor(config, parameter); factor != 1) {
      for (float& value : values) value /= factor;
    }
  }
}

Files read_tokenizer_files(const std::filesystem::path& folder) {
  Files files;
  for (const std::string_view name : kTokenizerFileNames) {
    // A dangling link is a broken download, not an absent file.
    if (exists(symlink_status(folder / name)))
      files.emplace(name, MappedFile(folder / name).text());
  }
  return files;
}

std::span<const std::string_view> hf_file_names() { return kFileNames; }

void write_hf_folder(const std::filesystem::path& folder, const model::Config& config,
                     std::span<const graph::Parameter> parameters, std::span<const float> weights,
                     const Files& tokenizer) {
  make_folder(folder);
  for (const auto& [name, contents] : tokenizer) write_file(folder / name, contents);
  write_file(folder / kConfigFile, model::print_config(config));

  std::vector<TensorToWrite> tensors;
  tensors.reserve(parameters.size());
  for (const graph::Parameter& parameter : parameters) {
    tensors.push_back({parameter.name, parameter.shape,
                       weights.subspan(parameter.offset, parameter.shape.elements()),
                       model::folding_factor(config, parameter)});
  }
  AtomicFile file(folder / kWeightsFile);
  write_safetensors(tensors, [&](Bytes piece) { file.write(piece); });
  file.commit();
}

}  // namespace propane::formats
