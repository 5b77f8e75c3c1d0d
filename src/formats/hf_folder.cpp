#include "formats/hf_folder.h"

#include <array>
#include <set>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/json.h"
#include "base/json_writer.h"
#include "base/text_input.h"
#include "formats/layout.h"
#include "formats/safetensors.h"
#include "model/config_json.h"
#include "model/family.h"

namespace propane::formats {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHead = "lm_head.weight";
constexpr const char* kMismatch = "use the config.json that came with these weights";

constexpr size_t kLongestFileName = 255;

constexpr auto kFileNames = std::to_array<std::string_view>({
    kWeightsFile, kConfigFile, "tokenizer.json", "tokenizer_config.json", "tokenizer.model",
    "special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt",
    "chat_template.jinja",
    kGenerationFile,  // It names the tokens that end a reply.
});
constexpr auto kTokenizerFileNames = std::span(kFileNames).subspan(2);

Layout layout_of(const model::Config& config, const graph::Parameter& parameter) {
  if (parameter.role == graph::Role::kFilter) return {.transposed = true};
  return {family_of(config).transposes_projections && parameter.role == graph::Role::kProjection};
}

float offset_of(const model::Config& config, const graph::Parameter& parameter) {
  return parameter.role == graph::Role::kGain ? family_of(config).gain_offset : 0;
}

Shape shape_in_file(const model::Config& config, const graph::Parameter& parameter) {
  const Shape& shape = parameter.shape;
  // PyTorch's Conv1d has an axis for the inputs of a group, which here is one channel.
  if (parameter.role == graph::Role::kFilter) return {shape[1], 1, shape[0]};
  return layout_of(config, parameter).transposed ? Shape{shape[1], shape[0]} : shape;
}

// Old versions saved RoPE's frequencies and the causal mask, which follow from the config.
bool is_buffer(std::string_view name) {
  return name.ends_with(".rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias");
}

// A dangling link is a broken download, not an absent file.
bool is_present(const fs::path& path) { return exists(symlink_status(path)); }

std::vector<fs::path> list_shards(const fs::path& index_path) {
  const WeightFile file(index_path);
  const Json map = Json::parse(file.text(), file.name(), "download the model again")["weight_map"];
  std::set<std::string> names;
  for (const std::string& tensor : map.keys()) {
    const std::string& name = map[tensor].string();
    if (name.find_first_of(std::string_view("/\\\0", 3)) != std::string::npos ||
        name.size() > kLongestFileName || !name.ends_with(".safetensors")) {
      map[tensor].refuse("which is not the name of a .safetensors file in the model's folder");
    }
    if (names.insert(name).second && !is_present(index_path.parent_path() / name)) {
      map[tensor].refuse("a shard that the folder does not have");
    }
  }
  if (names.empty()) map.refuse("and must say which shard has each tensor");
  std::vector<fs::path> paths;
  paths.reserve(names.size());
  for (const std::string& name : names) paths.push_back(index_path.parent_path() / name);
  return paths;
}

std::vector<fs::path> find_weights(const fs::path& folder) {
  if (is_present(folder / kWeightsFile)) return {folder / kWeightsFile};
  if (is_present(folder / kShardIndexFile)) return list_shards(folder / kShardIndexFile);
  if (exists(folder / "pytorch_model.bin") || exists(folder / "pytorch_model.bin.index.json")) {
    throw Error(
        "{}: its weights are a PyTorch pickle; load it in transformers and save it again, "
        "which writes {}",
        folder.string(), kWeightsFile);
  }
  throw Error("{}: has no {}; for random weights, give {}", folder.string(), kWeightsFile,
              (folder / kConfigFile).string());
}

// Tracks the tensors of a folder that no parameter has claimed yet.
class Unclaimed {
 public:
  explicit Unclaimed(const std::vector<WeightFile>& files) : files_(files) {
    for (const WeightFile& file : files) {
      for (const auto& [name, tensor] : shards_.emplace_back(file.bytes(), file.name()).tensors()) {
        const auto [first, fresh] = shard_of_.emplace(name, shards_.size() - 1);
        if (fresh) continue;
        throw Error("{}: has a tensor {}, and so does {}; download the model again", file.name(),
                    to_json(name), files[first->second].name());
      }
    }
  }

  // A model that was saved without its head lacks "transformer." or "model." in its names.
  [[nodiscard]] std::optional<std::string> find(const std::string& name) const {
    if (shard_of_.contains(name)) return name;
    std::string bare = name.substr(name.find('.') + 1);
    if (name != kHead && shard_of_.contains(bare)) return bare;
    return std::nullopt;
  }

  StoredTensor claim(const std::string& name, const Shape& shape) {
    const size_t shard = shard_of_.extract(name).mapped();
    return {.file = shard,
            .data = shards_[shard].tensors().at(name).data,
            .dtype = shards_[shard].require(name, shape)};
  }

  void refuse_the_rest() const {
    for (const auto& [name, shard] : shard_of_) {
      if (is_buffer(name)) continue;
      throw Error("{}: has a tensor {} for which the model has no place; {}", files_[shard].name(),
                  to_json(name), kMismatch);
    }
  }

 private:
  const std::vector<WeightFile>& files_;
  std::vector<Safetensors> shards_;
  std::map<std::string, size_t> shard_of_;
};

void check_tie(const StoredWeights& weights, const StoredTensor& table, const StoredTensor& head) {
  const WeightFile& file = weights.files[head.file];
  file.scan(head.data, [&](Bytes piece) {
    if (head.dtype == table.dtype) {
      const Bytes twin = table.data.subspan(piece.data() - head.data.data(), piece.size());
      const bool same = std::memcmp(piece.data(), twin.data(), piece.size()) == 0;
      weights.files[table.file].release(twin);
      if (same) return;
    }
    throw Error(
        "{}: {} differs from the embedding, to which config.json ties it; set "
        "tie_word_embeddings to false",
        file.name(), kHead);
  });
}

// Older transformers noted where a tokenizer had been loaded from, and people upload what is saved.
void drop_local_paths(std::string& settings, const std::string& source) {
  if (settings.find("\"/") == std::string::npos) return;
  JsonValue fields = JsonValue::object();
  bool found = false;
  const Json json = Json::parse(settings, source, "correct the file");
  for (const std::string& key : json.keys()) {
    const std::string value = json[key].dump();
    if ((key.ends_with("_file") || key.ends_with("_path")) && value.starts_with("\"/")) {
      found = true;
    } else {
      fields[key] = JsonValue::parse(value);
    }
  }
  if (found) settings = json_page(fields);
}

}  // namespace

StoredWeights open_hf_weights(const fs::path& folder, const model::Config& config,
                              std::span<const graph::Parameter> parameters) {
  StoredWeights weights;
  for (const fs::path& path : find_weights(folder)) weights.files.emplace_back(path);
  Unclaimed unclaimed(weights.files);
  for (const graph::Parameter& parameter : parameters) {
    const bool tied = config.tied && parameter.role == graph::Role::kTokenTable;
    std::optional<std::string> name = unclaimed.find(parameter.name);
    // Some tools keep the head of a tied pair, and drop the embedding.
    if (!name && tied) name = unclaimed.find(kHead);
    if (!name) {
      throw Error("{}: has no tensor {}; {}",
                  weights.files.size() == 1 ? weights.files[0].name() : folder.string(),
                  parameter.name, kMismatch);
    }
    StoredTensor& tensor = weights.tensors[parameter.name] =
        unclaimed.claim(*name, shape_in_file(config, parameter));
    tensor.transposed = layout_of(config, parameter).transposed;
    tensor.offset = offset_of(config, parameter);
    if (tied && unclaimed.find(kHead)) {
      check_tie(weights, tensor, unclaimed.claim(kHead, parameter.shape));
    }
  }
  unclaimed.refuse_the_rest();
  return weights;
}

Files read_tokenizer_files(const std::filesystem::path& folder) {
  Files files;
  for (const std::string_view name : kTokenizerFileNames) {
    const fs::path path = folder / name;
    if (!is_present(path)) continue;
    std::string& contents = files[std::string(name)];
    contents = name == "tokenizer.model" ? std::string(MappedFile(path).text()) : read_text(path);
    if (name == "tokenizer_config.json") drop_local_paths(contents, path.string());
  }
  if (!is_directory(folder / kTemplatesFolder)) return files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / kTemplatesFolder)) {
    const fs::path& path = entry.path();
    // macOS leaves binary "._" twins on other file systems.
    if (path.extension() != ".jinja" || path.filename().string().starts_with("._")) continue;
    files.emplace(kTemplatesFolder / path.filename(), read_text(path));
  }
  return files;
}

std::span<const std::string_view> hf_file_names() { return kFileNames; }

void write_hf_folder(const fs::path& folder, const model::Config& config,
                     std::span<const graph::Parameter> parameters, const model::ReadRows& read,
                     const Files& tokenizer, DType dtype) {
  make_folder(folder);
  std::vector<std::pair<std::string, Shape>> entries;
  entries.reserve(parameters.size());
  for (const graph::Parameter& parameter : parameters) {
    entries.emplace_back(parameter.name, shape_in_file(config, parameter));
  }
  AtomicFile file(folder / kWeightsFile);
  file.write(safetensors_header(entries, dtype));
  const model::ReadRows folded = model::fold_residual_scale(config, read);
  for (const graph::Parameter& parameter : parameters) {
    const float offset = offset_of(config, parameter);
    read_laid_out(parameter, layout_of(config, parameter), folded, [&](std::span<float> piece) {
      for (float& value : piece) value -= offset;
      narrow(piece, dtype, parameter.name, [&](Bytes bytes) { file.write(bytes); });
    });
  }
  // These are written only now, so that a failure above leaves the folder as it was.
  for (const auto& [name, contents] : tokenizer) {
    make_folder((folder / name).parent_path());
    write_file(folder / name, contents);
  }
  write_file(folder / kConfigFile, model::print_config(config, dtype));
  file.commit();
}

}  // namespace propane::formats
