#include "formats/gguf_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "formats/rope_order.h"
#include "model/decoder.h"

namespace propane::formats {
namespace {

using model::Architecture;

constexpr std::string_view kRopeDivisors = "rope_freqs.weight";
constexpr std::string_view kPositionTable = "position_embd.weight";

// transformers' names for modules, and llama.cpp's.
constexpr auto kGgufModules = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.o_proj", "attn_output"},
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"transformer.wte", "token_embd"},
    {"transformer.wpe", "position_embd"},
    {"transformer.ln_f", "output_norm"},
    {"ln_1", "attn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"ln_2", "ffn_norm"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
});

// "model.layers.3.mlp.up_proj.weight" is "blk.3.ffn_up.weight".
std::string gguf_name(std::string_view name) {
  std::string block;
  for (const std::string_view prefix : {"model.layers.", "transformer.h."}) {
    if (!name.starts_with(prefix)) continue;
    name.remove_prefix(prefix.size());
    const size_t rest = name.find('.') + 1;
    block = fmt::format("blk.{}", name.substr(0, rest));
    name.remove_prefix(rest);
  }
  const size_t dot = name.rfind('.');
  for (const auto& [ours, theirs] : kGgufModules) {
    if (ours == name.substr(0, dot)) return fmt::format("{}{}{}", block, theirs, name.substr(dot));
  }
  PROPANE_BUG("GGUF has no name for {}", name);
}

const char* gguf_architecture(Architecture architecture) {
  switch (architecture) {
    case Architecture::kLlama: return "llama";
    case Architecture::kQwen2: return "qwen2";
    case Architecture::kQwen3: return "qwen3";
    case Architecture::kGpt2: return "gpt2";
  }
  return "";
}

int64_t gguf_file_type(GgmlType type) {
  switch (type) {
    case GgmlType::kF32: return 0;
    case GgmlType::kF16: return 1;
    case GgmlType::kQ8_0: return 7;
    case GgmlType::kBF16: return 32;
  }
  return 0;
}

bool has_llama3_rope(const model::Config& config) {
  return config.rope_scaling.original_positions != 0;
}

void add_sizes(const model::Config& config, GgufHeader& header) {
  const auto key = [&](const char* name) {
    return fmt::format("{}.{}", gguf_architecture(config.architecture), name);
  };
  header.add_count(key("vocab_size"), config.vocab_size);
  header.add_count(key("context_length"), config.max_positions);
  header.add_count(key("embedding_length"), config.dim);
  header.add_count(key("feed_forward_length"), config.hidden);
  header.add_count(key("block_count"), config.layers);
  header.add_count(key("attention.head_count"), config.heads);
  if (config.architecture == Architecture::kGpt2) {
    header.add_number(key("attention.layer_norm_epsilon"), config.norm_epsilon);
    return;
  }
  header.add_count(key("attention.head_count_kv"), config.kv_heads);
  header.add_count(key("attention.key_length"), config.head_dim);
  header.add_count(key("attention.value_length"), config.head_dim);
  header.add_number(key("attention.layer_norm_rms_epsilon"), config.norm_epsilon);
  header.add_count(key("rope.dimension_count"), config.head_dim);
  header.add_number(key("rope.freq_base"), config.rope_base);
  if (!has_llama3_rope(config) && config.rope_scaling.factor != 1) {
    header.add_text(key("rope.scaling.type"), "linear");
    header.add_number(key("rope.scaling.factor"), config.rope_scaling.factor);
  }
}

void add_vocabulary(const Vocabulary& vocabulary, GgufHeader& header) {
  std::vector<std::string> texts;
  std::vector<int32_t> roles;
  std::vector<float> scores;
  for (const Vocabulary::Token& token : vocabulary.tokens) {
    texts.push_back(token.text);
    roles.push_back(token.role);
    scores.push_back(token.score);
  }
  header.add_text("tokenizer.ggml.model", vocabulary.byte_level ? "gpt2" : "llama");
  header.add_list("tokenizer.ggml.tokens", texts);
  header.add_list("tokenizer.ggml.token_type", roles);
  if (vocabulary.byte_level) {
    header.add_text("tokenizer.ggml.pre", vocabulary.splitting);
    header.add_list("tokenizer.ggml.merges", vocabulary.merges);
  } else {
    header.add_list("tokenizer.ggml.scores", scores);
  }
  header.add_flag("tokenizer.ggml.add_space_prefix", vocabulary.adds_space);
  header.add_flag("tokenizer.ggml.add_bos_token", vocabulary.adds_bos);
  header.add_flag("tokenizer.ggml.add_eos_token", vocabulary.adds_eos);
  for (const auto& [name, id] : {std::pair{"bos", vocabulary.bos},
                                 {"eos", vocabulary.eos},
                                 {"padding", vocabulary.pad},
                                 {"unknown", vocabulary.unknown}}) {
    if (id) header.add_count(fmt::format("tokenizer.ggml.{}_token_id", name), *id);
  }
  if (!vocabulary.chat_template.empty()) {
    header.add_text("tokenizer.chat_template", vocabulary.chat_template);
  }
}

// llama.cpp takes Llama 3's scaling as a tensor: what each frequency is divided by.
std::vector<float> rope_divisors(const model::Config& config) {
  const graph::RopeScaling& scaling = config.rope_scaling;
  std::vector<float> divisors(config.head_dim / 2);
  for (size_t i = 0; i < divisors.size(); ++i) {
    const double frequency =
        std::pow(config.rope_base, -static_cast<double>(i) / static_cast<double>(divisors.size()));
    const double turns =
        static_cast<double>(scaling.original_positions) * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp(
        (turns - scaling.low_turns) / (scaling.high_turns - scaling.low_turns), 0.0, 1.0);
    divisors[i] = static_cast<float>(1 / (kept + (1 - kept) / scaling.factor));
  }
  return divisors;
}

GgmlType type_for(std::string_view name, const Shape& shape, GgmlType wanted) {
  if (shape.rank() == 1 || name == kPositionTable) return GgmlType::kF32;
  return wanted == GgmlType::kQ8_0 && shape.cols() % kQ8Block != 0 ? GgmlType::kF16 : wanted;
}

}  // namespace

void check_gguf_holds(const model::Config& config, const std::string& source) {
  const auto refuse_if = [&](bool lacking, const char* field) {
    if (!lacking) return;
    throw Error("{}: llama.cpp's {} does not have {}; use --format hf", source,
                gguf_architecture(config.architecture), field);
  };
  if (config.architecture == Architecture::kLlama) return;
  refuse_if(has_llama3_rope(config), "the rope_scaling of type llama3");
  refuse_if(config.architecture == Architecture::kQwen3 && config.qkv_bias, "attention_bias");
  refuse_if(
      config.architecture == Architecture::kQwen2 && config.heads * config.head_dim != config.dim,
      "a head_dim other than hidden_size over the heads");
}

void write_gguf(const std::string& name, const model::Config& config,
                const std::optional<Vocabulary>& vocabulary, const model::ReadRows& read,
                GgmlType type, const Sink& sink) {
  GgufHeader header;
  header.add_text("general.architecture", gguf_architecture(config.architecture));
  header.add_text("general.name", name);
  header.add_count("general.file_type", gguf_file_type(type));
  header.add_count("general.quantization_version", 2);
  add_sizes(config, header);
  if (vocabulary) {
    add_vocabulary(*vocabulary, header);
  } else {
    header.add_text("tokenizer.ggml.model", "none");
  }

  struct Entry {
    const graph::Parameter* parameter;
    GgmlType type;
    size_t padding_bytes;
  };
  const graph::Model model = model::build_decoder(config);
  std::vector<Entry> entries;
  for (const graph::Parameter& parameter : model.parameters()) {
    const std::string tensor = gguf_name(parameter.name);
    const GgmlType own = type_for(tensor, parameter.shape, type);
    entries.push_back({&parameter, own, header.add_tensor(tensor, parameter.shape, own)});
  }
  const size_t last_padding_bytes =
      has_llama3_rope(config)
          ? header.add_tensor(kRopeDivisors, {config.head_dim / 2}, GgmlType::kF32)
          : 0;
  const std::string start = header.bytes();
  sink(std::as_bytes(std::span(start)));

  const model::ReadRows weights = model::fold_residual_scale(config, read);
  for (const Entry& entry : entries) {
    const auto write = [&](std::span<float> rows) {
      encode_rows(rows, entry.type, entry.parameter->name, sink);
    };
    if (config.architecture == Architecture::kLlama) {
      read_interleaved(*entry.parameter, config.head_dim, weights, write);
    } else {
      model::read_in_pieces(*entry.parameter, weights, write);
    }
    sink(std::vector<std::byte>(entry.padding_bytes));
  }
  if (has_llama3_rope(config)) {
    encode_rows(rope_divisors(config), GgmlType::kF32, kRopeDivisors, sink);
    sink(std::vector<std::byte>(last_padding_bytes));
  }
}

}  // namespace propane::formats
