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

bool has_yarn(const model::Config& config) {
  return config.rope_scaling.blend == graph::RopeScaling::Blend::kYarn;
}

bool has_llama3_rope(const model::Config& config) {
  return config.rope_scaling.original_positions != 0 && !has_yarn(config);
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
    header.add_text(key("rope.scaling.type"), has_yarn(config) ? "yarn" : "linear");
    header.add_number(key("rope.scaling.factor"), config.rope_scaling.factor);
  }
  if (has_yarn(config)) {
    header.add_count(key("rope.scaling.original_context_length"),
                     config.rope_scaling.original_positions);
  }
}

// llama.cpp stops at a token of any of these names, whether or not the file lists it.
constexpr auto kEndsKnownByName =
    std::to_array<std::string_view>({"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>",
                                     "<|eom_id|>", "<end_of_turn>"});

// A file that names no EOS gets id 11, which is a comma in GPT-2. So a model with no end is given
// one that it does not write: a row with no token, or a byte that UTF-8 never has.
int64_t unwritten_token(const Vocabulary& vocabulary) {
  const auto found = std::ranges::find_if(vocabulary.tokens, [&](const Vocabulary::Token& token) {
    return token.role == Vocabulary::kUnused ||
           token.text == (vocabulary.byte_level ? "\u00FF" : "<0xFF>");
  });
  if (found != vocabulary.tokens.end()) return found - vocabulary.tokens.begin();
  throw Error("{}: has no end token, which GGUF needs; name an eos_token in tokenizer_config.json",
              vocabulary.source);
}

void add_special_tokens(const Vocabulary& vocabulary, GgufHeader& header) {
  const auto add = [&](const char* role, std::optional<int64_t> id) {
    if (id) header.add_count(fmt::format("tokenizer.ggml.{}_token_id", role), *id);
  };
  const int64_t eos = vocabulary.ends.empty() ? unwritten_token(vocabulary) : vocabulary.ends[0];
  add("bos", vocabulary.bos.value_or(eos));  // Its default is id 11 too.
  add("eos", eos);
  add("padding", vocabulary.pad);
  add("unknown", vocabulary.unknown);
  std::vector<const char*> free_roles = {"eom", "eot"};
  for (const int64_t id : vocabulary.ends) {
    if (id == eos || std::ranges::count(kEndsKnownByName, vocabulary.tokens[id].text) > 0) continue;
    if (free_roles.empty()) {
      throw Error(
          "{}: the model has {} end tokens, and GGUF holds three; list fewer as eos_token_id in "
          "generation_config.json, or use --format hf",
          vocabulary.source, vocabulary.ends.size());
    }
    add(free_roles.back(), id);
    free_roles.pop_back();
  }
  header.add_flag("tokenizer.ggml.add_bos_token", vocabulary.adds_bos);
  // A prompt gets no EOS, even from a tokenizer that ends each training text with one.
  header.add_flag("tokenizer.ggml.add_eos_token", false);
}

// llama.cpp takes even an ordinary token of such a name for an end, and finds it inside any text.
// Qwen has "</s>". Byte-level splitting parts letters from ">", so no text gives that token here.
bool is_mistaken_for_end(const Vocabulary::Token& token) {
  return token.role == Vocabulary::kNormal &&
         (token.text == "</s>" || std::ranges::count(kEndsKnownByName, token.text) > 0);
}

void add_vocabulary(const Vocabulary& vocabulary, GgufHeader& header) {
  std::vector<std::string> texts;
  std::vector<int32_t> roles;
  std::vector<float> scores;
  for (const Vocabulary::Token& token : vocabulary.tokens) {
    const bool is_hidden = is_mistaken_for_end(token);
    if (is_hidden && !vocabulary.byte_level) {
      throw Error(
          "{}: llama.cpp would give other ids, as it takes the ordinary token {} for a special "
          "one; "
          "train with it among the added tokens, or use --format hf",
          vocabulary.source, token.text);
    }
    texts.push_back(is_hidden ? fmt::format("[PAD{}]", texts.size()) : token.text);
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
  if (vocabulary.composes) header.add_flag("tokenizer.ggml.normalizer.nfc", true);
  add_special_tokens(vocabulary, header);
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
  const graph::RopeScaling& scaling = config.rope_scaling;
  refuse_if(has_yarn(config) &&
                scaling != graph::RopeScaling::yarn(scaling.factor, scaling.original_positions),
            "YaRN with its own attention_factor, mscale, beta_fast, beta_slow or truncate");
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
  // There is no general.name, as llama.cpp changes the tokenizer if that has "phi3" or the like.
  header.add_text("general.basename", name);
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
