#include "formats/gguf_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/refusal.h"
#include "formats/layout.h"
#include "model/decoder.h"
#include "model/family.h"

namespace propane::formats {
namespace {

using graph::Role;

constexpr std::string_view kRopeDivisors = "rope_freqs.weight";

Remedy use_hf() { return {Setting::kFormat, "hf"}; }

bool has_yarn(const model::Config& config) {
  return config.rope_scaling.blend == graph::RopeScaling::Blend::kYarn;
}

bool has_llama3_rope(const model::Config& config) {
  return config.rope_scaling.original_positions != 0 && !has_yarn(config);
}

void add_fields(const model::Config& config, const model::Gguf& gguf, GgufHeader& header) {
  JsonValue fields = {{"vocab_size", config.vocab_size}, {"context_length", config.max_positions},
                      {"embedding_length", config.dim},  {"feed_forward_length", config.hidden},
                      {"block_count", config.layers},    {"attention.head_count", config.heads}};
  fields.update(gguf.fields);
  const graph::RopeScaling& scaling = config.rope_scaling;
  if (!has_llama3_rope(config) && scaling.factor != 1) {
    fields["rope.scaling.type"] = has_yarn(config) ? "yarn" : "linear";
    fields["rope.scaling.factor"] = scaling.factor;
  }
  if (has_yarn(config)) fields["rope.scaling.original_context_length"] = scaling.original_positions;
  for (const auto& field : fields.items()) {
    header.add(fmt::format("{}.{}", gguf.architecture, field.key()), field.value());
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
    if (id) header.add(fmt::format("tokenizer.ggml.{}_token_id", role), *id);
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
      throw Refusal(fmt::format("{}: the model has {} end tokens, and GGUF holds three",
                                vocabulary.source, vocabulary.ends.size()),
                    {advise("list fewer as eos_token_id in generation_config.json"), use_hf()});
    }
    add(free_roles.back(), id);
    free_roles.pop_back();
  }
  header.add("tokenizer.ggml.add_bos_token", vocabulary.adds_bos);
  // A prompt gets no EOS, even from a tokenizer that ends each training text with one.
  header.add("tokenizer.ggml.add_eos_token", false);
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
      throw Refusal(fmt::format("{}: llama.cpp would give other ids, as it takes the ordinary "
                                "token {} for a special one",
                                vocabulary.source, token.text),
                    {advise("train with it among the added tokens"), use_hf()});
    }
    texts.push_back(is_hidden ? fmt::format("[PAD{}]", texts.size()) : token.text);
    roles.push_back(token.role);
    scores.push_back(token.score);
  }
  header.add("tokenizer.ggml.model", vocabulary.byte_level ? "gpt2" : "llama");
  header.add("tokenizer.ggml.tokens", texts);
  header.add("tokenizer.ggml.token_type", roles);
  if (vocabulary.byte_level) {
    header.add("tokenizer.ggml.pre", vocabulary.splitting);
    header.add("tokenizer.ggml.merges", vocabulary.merges);
  } else {
    header.add("tokenizer.ggml.scores", scores);
  }
  header.add("tokenizer.ggml.add_space_prefix", vocabulary.adds_space);
  if (vocabulary.composes) header.add("tokenizer.ggml.normalizer.nfc", true);
  add_special_tokens(vocabulary, header);
  if (!vocabulary.chat_template.empty()) {
    header.add("tokenizer.chat_template", vocabulary.chat_template);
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

struct Tensor {
  graph::Parameter parameter;
  std::string name;
  Layout layout;
  GgmlType type;
  size_t padding_bytes = 0;
};

GgmlType type_for(const graph::Parameter& parameter, GgmlType wanted) {
  if (parameter.role != Role::kProjection && parameter.role != Role::kTokenTable)
    return GgmlType::kF32;
  const bool has_whole_blocks = parameter.shape.cols() % kQ8Block == 0;
  return wanted == GgmlType::kQ8_0 && !has_whole_blocks ? GgmlType::kF16 : wanted;
}

std::vector<Tensor> list_tensors(const model::Config& config, const model::Gguf& gguf,
                                 GgmlType type) {
  const graph::Model model = model::build_decoder(config);
  std::vector<Tensor> tensors;
  int64_t layer = 0;
  for (const graph::Call& call : model.calls()) {
    const bool is_layer = call.role == graph::BlockRole::kLayer;
    const std::string block = is_layer ? fmt::format("blk.{}.", layer++) : "";
    for (const graph::Parameter& weight : call.weights) {
      if (!tensors.empty() && weight.offset < tensors.back().parameter.end())
        continue;  // It is tied.
      const std::string module = weight.module.substr(is_layer ? call.prefix.size() + 1 : 0);
      const char* leaf = weight.role == Role::kBias ? "bias" : "weight";
      const Layout layout{weight.role == Role::kFilter,
                          gguf.interleaved.contains(module) ? config.head_dim : 0};
      tensors.push_back({weight, fmt::format("{}{}.{}", block, gguf.names.at(module), leaf), layout,
                         type_for(weight, type)});
    }
  }
  return tensors;
}

}  // namespace

void check_gguf_holds(const model::Config& config, const std::string& source) {
  const model::Gguf gguf = family_of(config).gguf(config);
  const auto refuse_if = [&](bool lacking, std::string_view part) {
    if (!lacking) return;
    throw Refusal(
        fmt::format("{}: llama.cpp's {} does not have {}", source, gguf.architecture, part),
        {use_hf()});
  };
  const graph::RopeScaling& scaling = config.rope_scaling;
  refuse_if(has_yarn(config) &&
                scaling != graph::RopeScaling::yarn(scaling.factor, scaling.original_positions),
            "YaRN with its own attention_factor, mscale, beta_fast, beta_slow or truncate");
  refuse_if(has_llama3_rope(config) && !gguf.has_llama3_rope, "the rope_scaling of type llama3");
  refuse_if(config.window != 0 && config.window < config.max_positions && !gguf.has_window,
            "a sliding_window shorter than max_position_embeddings");
  refuse_if(!gguf.lacks.empty(), gguf.lacks);
}

void write_gguf(const std::string& name, const model::Config& config,
                const std::optional<Vocabulary>& vocabulary, const model::ReadRows& read,
                GgmlType type, const Sink& sink) {
  const model::Gguf gguf = family_of(config).gguf(config);
  using enum GgmlType;
  const std::map<GgmlType, int> file_types = {{kF32, 0}, {kF16, 1}, {kQ8_0, 7}, {kBF16, 32}};
  GgufHeader header;
  header.add("general.architecture", gguf.architecture);
  // There is no general.name, as llama.cpp changes the tokenizer if that has "phi3" or the like.
  header.add("general.basename", name);
  header.add("general.file_type", file_types.at(type));
  header.add("general.quantization_version", 2);
  add_fields(config, gguf, header);
  if (vocabulary) {
    add_vocabulary(*vocabulary, header);
  } else {
    header.add("tokenizer.ggml.model", "none");
  }

  std::vector<Tensor> tensors = list_tensors(config, gguf, type);
  for (Tensor& tensor : tensors) {
    Shape shape = tensor.parameter.shape;
    if (tensor.layout.transposed) shape = {shape[1], shape[0]};
    tensor.padding_bytes = header.add_tensor(tensor.name, shape, tensor.type);
  }
  const size_t last_padding_bytes =
      has_llama3_rope(config)
          ? header.add_tensor(kRopeDivisors, {config.head_dim / 2}, GgmlType::kF32)
          : 0;
  const std::string start = header.bytes();
  sink(std::as_bytes(std::span(start)));

  const model::ReadRows weights = model::fold_residual_scale(config, read);
  for (const Tensor& tensor : tensors) {
    read_laid_out(tensor.parameter, tensor.layout, weights, [&](std::span<float> rows) {
      encode_rows(rows, tensor.type, tensor.parameter.name, sink);
    });
    sink(std::vector<std::byte>(tensor.padding_bytes));
  }
  if (has_llama3_rope(config)) {
    encode_rows(rope_divisors(config), GgmlType::kF32, kRopeDivisors, sink);
    sink(std::vector<std::byte>(last_padding_bytes));
  }
}

}  // namespace propane::formats
