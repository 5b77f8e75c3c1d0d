#include "formats/llama2c.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/refusal.h"
#include "formats/layout.h"
#include "model/family.h"

namespace propane::formats {
namespace {

constexpr uint32_t kLlama2cMagic = 0x616B3432;
// The sizes are dim, hidden, layers, heads, key and value heads, vocabulary and positions.
using Llama2cSizes = std::array<int32_t, 7>;
constexpr size_t kVersion1HeaderBytes = 256;
constexpr size_t kVersion1SizesOffset = 8;
constexpr double kLlama2cRopeBase = 10000;
constexpr float kLlama2cEpsilon = 1e-5F;
constexpr int64_t kFewestPieces = 259;  // <unk>, <s>, </s> and the bytes.

std::vector<FlatPart> llama2c_parts(const model::Config& config, bool legacy) {
  const LlamaParameters parameters(config);
  std::vector<FlatPart> parts;
  const auto add = [&](const char* module) { parts.push_back(parameters.outer(module)); };
  const auto add_layers = [&](std::initializer_list<const char*> modules) {
    for (const char* module : modules) {
      for (int64_t i = 0; i < config.layers; ++i) parts.push_back(parameters.in_layer(i, module));
    }
  };
  if (legacy) {
    add("model.embed_tokens");
    add_layers({"input_layernorm"});
  } else {
    add_layers({"input_layernorm", "post_attention_layernorm"});
    add("model.norm");
    add("model.embed_tokens");
  }
  add_layers({"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"});
  if (legacy) add_layers({"post_attention_layernorm"});
  add_layers({"mlp.gate_proj", "mlp.down_proj", "mlp.up_proj"});
  if (legacy) {
    add("model.norm");
    for (const char* table : {"cos", "sin"}) {
      parts.push_back({{table, {config.max_positions, config.head_dim / 2}}, true});
    }
  }
  if (!config.tied) add("lm_head");
  return parts;
}

model::Config config_of_sizes(const Llama2cSizes& sizes) {
  model::Config config{.vocab_size = std::abs(int64_t{sizes[5]}),
                       .dim = sizes[0],
                       .hidden = sizes[1],
                       .layers = sizes[2],
                       .heads = sizes[3],
                       .kv_heads = sizes[4],
                       .head_dim = sizes[3] > 0 ? sizes[0] / sizes[3] : 0,
                       .max_positions = sizes[6],
                       .norm_epsilon = kLlama2cEpsilon,
                       .rope_base = kLlama2cRopeBase,
                       .tied = sizes[5] > 0};
  if (config.vocab_size >= kFewestPieces) config.special_tokens = {.bos = 1, .eos = {2}};
  return config;
}

// run.c no longer reads these tables, but ports of its earlier versions do.
model::ReadRows rope_tables(int64_t head_dim) {
  return [=](const graph::Parameter& table, int64_t first_row, std::span<float> values) {
    const int64_t pairs = head_dim / 2;
    const bool cosine = table.name == "cos";
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int64_t position = first_row + i / pairs;
      const double share = static_cast<double>(i % pairs) / static_cast<double>(pairs);
      const double angle = static_cast<double>(position) * std::pow(kLlama2cRopeBase, -share);
      values[i] = static_cast<float>(cosine ? std::cos(angle) : std::sin(angle));
    }
  };
}

std::string find_what_llama2c_lacks(const model::Config& config) {
  if (family_of(config).model_type != "llama") return "a model_type other than llama";
  if (config.qkv_bias || config.output_bias) return "attention_bias";
  if (config.mlp_bias) return "mlp_bias";
  if (config.activation != model::Activation::kSilu) return "a hidden_act other than silu";
  if (config.heads * config.head_dim != config.dim) {
    return fmt::format("head_dim {}, which is not hidden_size over the heads", config.head_dim);
  }
  if (config.rope_scaling != graph::RopeScaling{}) return "rope_scaling";
  if (config.rope_base != kLlama2cRopeBase) {
    return fmt::format("rope_theta {} (it has {})", config.rope_base, kLlama2cRopeBase);
  }
  if (config.norm_epsilon != kLlama2cEpsilon) {
    return fmt::format("rms_norm_eps {} (it has {})", config.norm_epsilon, kLlama2cEpsilon);
  }
  return "";
}

}  // namespace

FlatModel open_llama2c(const WeightFile& file) {
  const Bytes bytes = file.bytes();
  const bool legacy = bytes.size() < 4 || load<uint32_t>(bytes, 0) != kLlama2cMagic;
  const size_t header_bytes = legacy ? sizeof(Llama2cSizes) : kVersion1HeaderBytes;
  if (bytes.size() < header_bytes) {
    throw Error("{}: is {}; download or copy it again", file.name(),
                bytes.empty() ? "empty" : "cut short within its header");
  }
  if (const auto version = load<int32_t>(bytes, 4); !legacy && version != 1) {
    throw Error("{}: is a llama2.c model of version {}{}; export it again as version 0 or 1",
                file.name(), version, version == 2 ? ", which is quantized" : "");
  }
  model::Config config =
      config_of_sizes(load<Llama2cSizes>(bytes, legacy ? 0 : kVersion1SizesOffset));
  if (!legacy) config.tied = load<uint8_t>(bytes, kVersion1SizesOffset + sizeof(Llama2cSizes)) != 0;
  if (const std::string absurd = find_absurd_size(config); !absurd.empty()) {
    throw Error(
        "{}: is not a model, or is damaged: as a llama2.c header, its start claims {}; give a "
        "Hugging Face folder, a config.json, a llama2.c model or a maderix/ANE checkpoint",
        file.name(), absurd);
  }
  return {config, lay_out(file, header_bytes, config, llama2c_parts(config, legacy))};
}

void check_llama2c_holds(const model::Config& config, const std::string& source) {
  const std::string lacking = find_what_llama2c_lacks(config);
  if (lacking.empty()) return;
  throw Refusal(fmt::format("{}: llama2.c's format cannot hold {}", source, lacking),
                {{Setting::kFormat, "gguf or hf"}});
}

void write_llama2c(const model::Config& config, const model::ReadRows& read, const Sink& sink) {
  const std::array wide = {
      config.dim,          config.hidden,   config.layers,
      config.heads,        config.kv_heads, config.tied ? config.vocab_size : -config.vocab_size,
      config.max_positions};
  Llama2cSizes sizes{};
  std::transform(wide.begin(), wide.end(), sizes.begin(),
                 [](int64_t size) { return static_cast<int32_t>(size); });
  sink(std::as_bytes(std::span(sizes)));
  const model::ReadRows weights = model::fold_residual_scale(config, read);
  const model::ReadRows tables = rope_tables(config.head_dim);
  for (const FlatPart& part : llama2c_parts(config, true)) {
    read_laid_out(part.parameter, {false, part.is_interleaved ? config.head_dim : 0},
                  part.skipped ? tables : weights,
                  [&](std::span<float> piece) { sink(std::as_bytes(piece)); });
  }
}

}  // namespace propane::formats
