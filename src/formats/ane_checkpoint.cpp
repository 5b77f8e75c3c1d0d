#include "formats/ane_checkpoint.h"

#include <array>
#include <cmath>

#include "base/error.h"
#include "formats/elements.h"
#include "formats/layout.h"

namespace propane::formats {
namespace {

constexpr uint32_t kAneMagic = 0x424C5A54;
constexpr size_t kAneHeaderBytes = 96;
constexpr int32_t kStaticVersion = 2;   // train_large.m writes it.
constexpr int32_t kDynamicVersion = 4;  // training_dynamic/train.m writes it.
constexpr int64_t kLlama2Vocabulary = 32000;
// Linear scaling by this turns no position by as much as fp32 can tell.
constexpr double kNoRotation = 1e18;

constexpr std::array kAneLayerOrder = {
    "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj",
    "self_attn.o_proj", "mlp.gate_proj",    "mlp.down_proj",
    "mlp.up_proj",      "input_layernorm",  "post_attention_layernorm"};

model::Config read_ane_header(const WeightFile& file, int32_t version) {
  const auto field = [&](size_t offset) { return int64_t{load<int32_t>(file.bytes(), offset)}; };
  model::Config config{.vocab_size = field(20),
                       .dim = field(24),
                       .hidden = field(28),
                       .layers = field(16),
                       .heads = field(32),
                       .kv_heads = field(84),
                       .head_dim = field(88),
                       .max_positions = field(36)};
  if (version == kStaticVersion) {
    config.kv_heads = config.heads;
    config.head_dim = config.heads > 0 ? config.dim / config.heads : 0;
    config.rope_scaling.factor = kNoRotation;
  }
  std::string absurd = find_absurd_size(config);
  if (absurd.empty() && version == kDynamicVersion && field(92) != config.heads * config.head_dim) {
    absurd = fmt::format("{} query channels in {} heads of {}", field(92), config.heads,
                         config.head_dim);
  }
  if (!absurd.empty()) {
    throw Error("{}: its header claims {}; use an undamaged copy", file.name(), absurd);
  }
  if (config.vocab_size == kLlama2Vocabulary) config.special_tokens = {.bos = 1, .eos = {2}};
  return config;
}

// Each group of weights is followed by both of Adam's moments for each of them.
std::vector<FlatPart> ane_parts(const model::Config& config) {
  const LlamaParameters parameters(config);
  std::vector<FlatPart> parts;
  const auto add = [&](const std::vector<FlatPart>& group) {
    parts.insert(parts.end(), group.begin(), group.end());
    for (const FlatPart& part : group) parts.insert(parts.end(), 2, {part.parameter, true});
  };
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    std::vector<FlatPart> group;
    group.reserve(kAneLayerOrder.size());
    for (const char* module : kAneLayerOrder) group.push_back(parameters.in_layer(layer, module));
    add(group);
  }
  add({parameters.outer("model.norm")});
  add({parameters.outer("model.embed_tokens")});
  return parts;
}

// Its forward pass gives query head h the key head h % kv_heads, and ours gives h / group.
Order regrouped_heads(const model::Config& config, bool interleaved) {
  const int64_t group = config.heads / config.kv_heads, width = config.head_dim;
  std::vector<int64_t> order(config.heads * width);
  for (int64_t i = 0; i < std::ssize(order); ++i) {
    const int64_t head = i / width;
    const int64_t channel = (head % group * config.kv_heads + head / group) * width + i % width;
    order[i] = interleaved ? interleaved_channel(channel, width) : channel;
  }
  return std::make_shared<const std::vector<int64_t>>(std::move(order));
}

void fold_in_dynamic_trainer(const model::Config& config, StoredWeights& weights) {
  const float residual_scale = 1 / std::sqrt(2 * static_cast<float>(config.layers));
  const Order queries = regrouped_heads(config, true);
  const Order outputs = config.heads == config.kv_heads ? nullptr : regrouped_heads(config, false);
  const LlamaParameters parameters(config);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const auto tensor = [&](const char* module) -> StoredTensor& {
      return weights.tensors.at(parameters.in_layer(layer, module).parameter.name);
    };
    tensor("self_attn.q_proj").rows = queries;
    tensor("self_attn.o_proj").cols = outputs;
    tensor("self_attn.o_proj").factor = tensor("mlp.down_proj").factor = residual_scale;
  }
}

}  // namespace

bool is_ane_checkpoint(Bytes file) {
  return file.size() >= sizeof(kAneMagic) && load<uint32_t>(file, 0) == kAneMagic;
}

FlatModel open_ane_checkpoint(const WeightFile& file, const Notify& notify) {
  if (file.bytes().size() < kAneHeaderBytes) {
    throw Error("{}: is cut short within its header; download or copy it again", file.name());
  }
  const auto version = load<int32_t>(file.bytes(), 4);
  if (version != kStaticVersion && version != kDynamicVersion) {
    // Version 3 was written both before and after that trainer gained RoPE.
    throw Error(
        "{}: is a maderix/ANE checkpoint of version {}, which {}; use one of version 2 or 4",
        file.name(), version,
        version == 3 ? "does not say whether its model has RoPE" : "propane does not know");
  }
  FlatModel model{read_ane_header(file, version)};
  model.weights = lay_out(file, kAneHeaderBytes, model.config, ane_parts(model.config));
  if (version == kDynamicVersion) {
    fold_in_dynamic_trainer(model.config, model.weights);
  } else {
    notify(fmt::format("{} was trained without RoPE, and is run without it", file.name()));
  }
  return model;
}

}  // namespace propane::formats
