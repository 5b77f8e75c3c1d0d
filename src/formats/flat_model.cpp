#include "formats/flat_model.h"

#include <tuple>

#include "base/error.h"
#include "formats/layout.h"
#include "model/decoder.h"

namespace propane::formats {
namespace {

Order interleaved_order(int64_t heads, int64_t head_dim) {
  std::vector<int64_t> order(heads * head_dim);
  for (int64_t i = 0; i < std::ssize(order); ++i) order[i] = interleaved_channel(i, head_dim);
  return std::make_shared<const std::vector<int64_t>>(std::move(order));
}

}  // namespace

LlamaParameters::LlamaParameters(const model::Config& config) {
  const graph::Model model = model::build_decoder(config);
  for (const graph::Parameter& weight : model.parameters()) by_module_[weight.module] = weight;
}

FlatPart LlamaParameters::outer(const std::string& module) const { return {by_module_.at(module)}; }

FlatPart LlamaParameters::in_layer(int64_t layer, const std::string& module) const {
  return {by_module_.at(fmt::format("model.layers.{}.{}", layer, module)), false,
          module == "self_attn.q_proj" || module == "self_attn.k_proj"};
}

std::string find_absurd_size(const model::Config& config) {
  const std::tuple<int64_t, int64_t, const char*> sizes[] = {
      {config.dim, model::kMaxWidth, "channels"},
      {config.hidden, model::kMaxWidth, "hidden channels"},
      {config.layers, model::kMaxLayers, "layers"},
      {config.heads, model::kMaxHeads, "heads"},
      {config.kv_heads, model::kMaxHeads, "key and value heads"},
      {config.head_dim, model::kMaxHeadDim, "channels in a head"},
      {config.vocab_size, model::kMaxVocabulary, "tokens"},
      {config.max_positions, model::kMaxPositions, "positions"},
  };
  for (const auto& [size, limit, what] : sizes) {
    if (size < 1 || size > limit) return fmt::format("{} {}", size, what);
  }
  if (config.dim % config.heads != 0) {
    return fmt::format("{} heads in {} channels", config.heads, config.dim);
  }
  if (config.heads % config.kv_heads != 0) {
    return fmt::format("{} key and value heads for {} heads", config.kv_heads, config.heads);
  }
  if (config.head_dim % 2 != 0) {
    return fmt::format("heads of {} channels, which RoPE cannot pair", config.head_dim);
  }
  return "";
}

StoredWeights lay_out(const WeightFile& file, size_t header_bytes, const model::Config& config,
                      std::span<const FlatPart> parts) {
  size_t needed = header_bytes;
  for (const FlatPart& part : parts) needed += part.parameter.shape.elements() * sizeof(float);
  if (needed != file.bytes().size()) {
    throw Error("{}: {}: it has {} bytes, and its header calls for {}; download or copy it again",
                file.name(), needed > file.bytes().size() ? "is cut short" : "is too long",
                file.bytes().size(), needed);
  }
  StoredWeights weights{.files = {file}};
  const Order rope_order = interleaved_order(config.heads, config.head_dim);
  Bytes rest = file.bytes().subspan(header_bytes);
  for (const auto& [parameter, skipped, is_interleaved] : parts) {
    const Bytes data = rest.first(parameter.shape.elements() * sizeof(float));
    rest = rest.subspan(data.size());
    if (skipped) continue;
    weights.tensors[parameter.name] = {.data = data, .rows = is_interleaved ? rope_order : nullptr};
  }
  return weights;
}

}  // namespace propane::formats
