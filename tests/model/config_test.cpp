#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "base/parallel.h"
#include "model/config_json.h"
#include "model/decoder.h"
#include "model/family.h"
#include "model/presets.h"
#include "model/weights.h"
#include "support/messages.h"

namespace propane::model {
namespace {

using graph::Role;
using test::mentions;
using test::refuses;

// Of two fields with one name, the last holds.
std::string llama_with(const std::string& fields) {
  return R"({"model_type": "llama", "vocab_size": 99, "hidden_size": 72, "intermediate_size": 100,
      "num_hidden_layers": 3, "num_attention_heads": 9)" +
         (fields.empty() ? "" : ", " + fields) + "}";
}

Config parse_with(const std::string& fields) {
  return parse_config(llama_with(fields), "config.json");
}

int64_t count_parameters(const Config& config) {
  int64_t count = 0;
  const graph::Model model = build_decoder(config);
  for (const graph::Parameter& parameter : model.parameters()) count += parameter.shape.elements();
  return count;
}

TEST(Config, TakesTransformersDefaults) {
  const Config llama = parse_with("");
  EXPECT_EQ(llama.kv_heads, 9);
  EXPECT_EQ(llama.head_dim, 8);
  EXPECT_EQ(llama.norm_epsilon, 1e-6F);
  EXPECT_EQ(llama.rope_base, 10000);
  EXPECT_FALSE(llama.tied);
  EXPECT_EQ(llama.special_tokens, (SpecialTokens{.bos = 1, .eos = {2}}));
  EXPECT_EQ(parse_with(R"("bos_token_id": null, "eos_token_id": null)").special_tokens,
            SpecialTokens{});
  EXPECT_EQ(parse_config(R"({"model_type": "gpt2"})", "c").special_tokens,
            (SpecialTokens{.bos = 50256, .eos = {50256}}));
  EXPECT_EQ(parse_new_config(llama_with(""), "c").special_tokens, SpecialTokens{});

  const Config qwen = parse_with(R"("model_type": "qwen3", "num_attention_heads": 64)");
  EXPECT_EQ(qwen.architecture, Architecture::kQwen3);
  EXPECT_EQ(qwen.kv_heads, 32);
  EXPECT_EQ(qwen.head_dim, 128);
}

TEST(Config, ReadsRopeInBothSpellings) {
  EXPECT_EQ(parse_with(R"("rope_theta": 500000, "rope_scaling": null)").rope_base, 5e5);
  EXPECT_EQ(
      parse_with(R"("rope_parameters": {"rope_type": "default", "rope_theta": 5e5})").rope_base,
      5e5);
}

TEST(Config, RefusesWhatItCannotComputeByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("model_type": "mixtral")", R"(model_type is "mixtral")"},
      {R"("model_type": "mistral", "num_key_value_heads": 3, "layer_types": [])", "layer_types"},
      {R"("architectures": ["LlamaForSequenceClassification"])", "architectures[0]"},
      {R"("model_type": "qwen3", "mlp_bias": true)", "mlp_bias is true"},
      {R"("hidden_act": "relu")", "hidden_act"},
      {R"("rope_scaling": {"rope_type": "llama3", "factor": 8})", "low_freq_factor is missing"},
      {R"("rope_scaling": {"type": "linear"})", "rope_scaling.factor is missing"},
      {R"("rope_scaling": {"type": "dynamic", "factor": 2})", "rope_scaling.type"},
      {R"("rope_scaling": {"factor": 2})", "rope_scaling.factor"},
      {R"("rope_scaling": {"type": "linear", "factor": 2, "mscale": 2})", "rope_scaling.mscale"},
      {R"("rope_parameters": {"rope_type": "longrope"})", "rope_parameters.rope_type"},
      {R"("rope_parameters": {"rope_type": "yarn"})", "rope_parameters.factor is missing"},
      {R"("rope_parameters": {"rope_theta": 500}, "rope_scaling": {"type": "yarn", "factor": 2})",
       "move the fields of rope_scaling into rope_parameters"},
      {R"("transformers_weights": "averaged.safetensors")", "transformers_weights"},
      {R"("model_type": "qwen2", "num_key_value_heads": 3, "use_sliding_window": true,
          "layer_types": ["sliding_attention"])",
       "num_hidden_layers is 3"},
      {R"("model_type": "gpt2", "activation_function": "gelu")", "activation_function"},
      {R"("model_type": "gpt2", "scale_attn_weights": false)", "scale_attn_weights"},
      {R"("model_type": "gpt2", "scale_attn_by_inverse_layer_idx": true)", "by_inverse_layer"},
      {R"("model_type": "gpt2", "add_cross_attention": true)", "add_cross_attention"},
      {R"("model_type": "gpt2", "pruned_heads": {"0": [1]})", "pruned_heads"},
      {R"("model_type": "gpt2", "num_attention_heads": 7)", "does not divide n_embd (72)"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {R"("use_sliding_window": true)", "use_sliding_window"},
      {R"("sliding_window": 128)", "sliding_window"},
      {R"("layer_types": ["full_attention", "sliding_attention"])", "layer_types[1]"},
      {R"("quantization_config": {})", "quantization_config"},
      {R"("num_attention_heads": 7)", "does not divide hidden_size (72)"},
      {R"("num_key_value_heads": 2)", "does not divide num_attention_heads (9)"},
      {R"("num_attention_heads": 8)", "even head size"},
      {R"("hidden_size": "72")", "whole number"},
      {R"("hidden_size": 0)", "hidden_size is 0"},
      {R"("vocab_size": 18446744073709551615)", "vocab_size"},
      {R"("num_hidden_layers": 1000000000)", "num_hidden_layers"},
      {R"("rms_norm_eps": -1)", "rms_norm_eps"},
      {R"("tie_word_embeddings": "yes")", "true or false"},
      {R"("a": 1,)", "not valid JSON (parse error at line 2"},
  };
  for (const auto& bad : cases) EXPECT_TRUE(refuses([&] { parse_with(bad.first); }, bad.second));
  EXPECT_TRUE(refuses([] { parse_config("{}", "c"); }, "model_type is missing"));
  EXPECT_TRUE(refuses([] { parse_config(std::string(1'000'000, '['), "c"); }, "nested"));
}

TEST(Config, GoesByTheModelTypeAndNotByTheClass) {
  for (const char* name : {"FSDPLlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"}) {
    EXPECT_EQ(parse_with(fmt::format(R"("architectures": ["{}"])", name)), parse_with("")) << name;
  }
}

TEST(Config, SaysWhichLayersSlide) {
  using enum LayerType;
  using Types = std::vector<LayerType>;
  const std::string mistral = R"("num_key_value_heads": 3, "model_type": "mistral")";
  EXPECT_EQ(parse_with(mistral).layer_types, Types(3, kSliding));
  EXPECT_EQ(parse_with(mistral).window, 4096);
  EXPECT_EQ(parse_with(mistral + R"(, "sliding_window": null)").layer_types, Types{});

  std::string qwen = R"("num_key_value_heads": 3, "model_type": "qwen2", "max_window_layers": 1)";
  EXPECT_EQ(parse_with(qwen).layer_types, Types{});
  qwen += R"(, "use_sliding_window": true)";
  EXPECT_EQ(parse_with(qwen).layer_types, (Types{kFull, kSliding, kSliding}));
  qwen += R"(, "layer_types": ["sliding_attention", "full_attention", "full_attention"])";
  EXPECT_EQ(parse_with(qwen).layer_types, (Types{kSliding, kFull, kFull}));
  EXPECT_TRUE(refuses([&] { parse_with(qwen + R"(, "sliding_window": null)"); }, "their window"));
  EXPECT_TRUE(
      refuses([&] { parse_with(qwen + R"(, "use_sliding_window": false)"); }, "layer_types[0]"));
}

Config gemma_with(const std::string& fields) {
  return parse_with(R"("model_type": "gemma3_text", "num_key_value_heads": 3, )" + fields);
}

TEST(Config, ReadsGemmaInBothSpellings) {
  const Config old = gemma_with(R"("sliding_window_pattern": 2, "rope_local_base_freq": 50,
      "rope_theta": 700, "rope_scaling": {"rope_type": "linear", "factor": 8})");
  const Config now = gemma_with(R"("rope_parameters": {"sliding_attention": {"rope_theta": 50},
      "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 700}},
      "layer_types": ["sliding_attention", "full_attention", "sliding_attention"])");
  EXPECT_TRUE(config_differences(old, now).empty());
  EXPECT_EQ(now.sliding_rope_base, 50);
  EXPECT_EQ(now.rope_base, 700);
  EXPECT_EQ(now.rope_scaling.factor, 8);
  EXPECT_EQ(parse_config(print_config(now), "c"), now);
}

TEST(Config, RefusesOtherGemmasByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("attn_logit_softcapping": 50)", "attn_logit_softcapping"},
      {R"("final_logit_softcapping": 30)", "final_logit_softcapping"},
      {R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {R"("hidden_activation": "gelu")", "hidden_activation"},
      {R"("rope_parameters": {"rope_theta": 5})", "rope_parameters.rope_theta"},
      {R"("rope_parameters": {"sliding_attention": {"rope_type": "linear"}})", "rope_type"},
      {R"("rope_scaling": {"type": "linear", "factor": 2})", "call it rope_type"},
  };
  for (const auto& bad : cases) EXPECT_TRUE(refuses([&] { gemma_with(bad.first); }, bad.second));
}

TEST(Config, ReadsLfm2sWidthAndLayers) {
  using enum LayerType;
  const auto lfm2 = [](const std::string& fields) {
    return parse_with(R"("model_type": "lfm2", "num_key_value_heads": 3, )" + fields);
  };
  EXPECT_EQ(lfm2(R"("block_ff_dim": 6656)").hidden, 4608);
  EXPECT_EQ(lfm2(R"("block_ffn_dim_multiplier": null)").hidden, 66);
  EXPECT_EQ(lfm2(R"("block_ffn_dim_multiplier": 1.5, "block_multiple_of": 7)").hidden, 105);
  EXPECT_EQ(lfm2(R"("block_auto_adjust_ff_dim": false)").hidden, 100);
  const Config config = lfm2(R"("full_attn_idxs": [1], "tie_embedding": false, "conv_L_cache": 4)");
  EXPECT_EQ(config.layer_types, (std::vector{kConv, kFull, kConv}));
  EXPECT_FALSE(config.tied);
  EXPECT_EQ(parse_config(print_config(config), "c"), config);
  EXPECT_TRUE(refuses([&] { lfm2(R"("full_attn_idxs": [])"); }, "without attention"));
  EXPECT_TRUE(refuses([&] { lfm2(R"("conv_L_cache": 1)"); }, "conv_L_cache"));
  EXPECT_TRUE(refuses([&] { lfm2(R"("block_ff_dim": 1)"); }, "turns into 0"));
  EXPECT_TRUE(refuses([&] { lfm2(R"("layer_types": ["sliding_attention"])"); }, "layer_types[0]"));
}

TEST(Config, ReadsYarn) {
  const auto yarn = [](const std::string& inside, const std::string& outside = "") {
    return parse_with(outside + R"("rope_scaling": {"type": "yarn", "factor": 4)" + inside + "}")
        .rope_scaling;
  };
  EXPECT_EQ(yarn("").original_positions, 2048);
  EXPECT_DOUBLE_EQ(yarn("").attention_factor, 1 + 0.1 * std::log(4));
  EXPECT_EQ(yarn(R"(, "mscale": 2, "mscale_all_dim": 2)").attention_factor, 1);
  const std::string original = R"(, "original_max_position_embeddings": 256)";
  EXPECT_EQ(yarn(original).original_positions, 256);
  EXPECT_EQ(yarn(original + R"(, "factor": null)").factor, 8);
  EXPECT_EQ(yarn(original, R"("original_max_position_embeddings": 32, )").original_positions, 32);
}

TEST(Config, OfANewModelHasNoFieldThatWouldBeIgnored) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("num_kv_heads": 3)", "did you mean num_key_value_heads?"},
      {R"("tie_word_embedding": true)", "did you mean tie_word_embeddings?"},
      {R"("RopeTheta": 500)", "did you mean rope_theta?"},
      {R"("eos_tokn_id": 5)", "did you mean eos_token_id?"},
      {R"("max_seq_len": 64)", "max_seq_len is 64"},
      {R"("final_logit_softcapping": 30)", "final_logit_softcapping is 30"},
      {R"("num_local_experts": 8)", "num_local_experts is 8"},
      {R"("layer_norm_epsilon": 0.001)", "layer_norm_epsilon is 0.001"},
      {R"("init_std": 0.1)", "init_std is 0.1"},
  };
  for (const auto& bad : cases) {
    const std::string text = llama_with(bad.first);
    EXPECT_TRUE(refuses([&] { parse_new_config(text, "c"); }, bad.second));
    EXPECT_EQ(parse_config(text, "c").kv_heads, 9) << "a trained model is what transformers runs";
    EXPECT_EQ(parse_new_config(text, "c", /*refuses_strays=*/false).kv_heads, 9);
  }
  EXPECT_TRUE(
      refuses([] { parse_new_config(R"({"model_type": "gpt2", "num_key_value_heads": 4})", "c"); },
              "a gpt2 has no such field"));
}

TEST(Config, OfANewModelMayHaveHarmlessExtras) {
  const std::string text = llama_with(R"("_name_or_path": "a", "use_cache": true, "comment": "b",
      "pretraining_tp": 1, "is_llama_config": true, "rope_interleaved": false, "dtype": "float16",
      "attention_dropout": 0.0, "transformers.js_config": {}, "eot_token_id": 4, "top_k": 50,
      "output_hidden_states": false, "final_logit_softcapping": null, "unsloth_fixed": true)");
  EXPECT_EQ(config_differences(parse_new_config(text, "c"), parse_with("")).size(), 0);
}

TEST(Config, KeepsItsOtherFieldsButNoLocalPath) {
  const Config config = parse_config(R"({"model_type": "gpt2", "attn_pdrop": 0.2, "embd_pdrop": 0,
      "use_cache": false, "_name_or_path": "a", "trained_on": {"file": "/home/ann/a.txt"}})",
                                     "c");
  const std::string saved = print_config(config);
  EXPECT_TRUE(mentions(saved, R"("attn_pdrop": 0.2)"));
  EXPECT_TRUE(mentions(saved, R"("use_cache": false)"));
  for (const char* word : {"resid_pdrop", "_name_or_path", "/home"}) {
    EXPECT_FALSE(mentions(saved, word));
  }
  EXPECT_EQ(dropout_fields(config), (std::vector<std::string>{"attn_pdrop", "resid_pdrop"}));
  EXPECT_TRUE(dropout_fields(parse_with(R"("attention_dropout": 0.0)")).empty());
}

// Earlier checkpoints of GPT-2 have a dropout of 0, whatever their model's config has.
TEST(Config, DiffersOnlyInWhatTheModelComputes) {
  EXPECT_TRUE(config_differences(parse_config(R"({"model_type": "gpt2", "attn_pdrop": 0.0})", "c"),
                                 parse_config(R"({"model_type": "gpt2", "attn_pdrop": 0.1})", "c"))
                  .empty());
  EXPECT_EQ(config_differences(parse_with(""), parse_with(R"("mlp_bias": true, "vocab_size": 7)")),
            (std::vector<std::string>{"vocab_size was 99 and is now 7",
                                      "mlp_bias was null and is now true"}));
}

TEST(Config, ReadsBackWhatItPrints) {
  std::vector<Config> configs = {parse_with(R"("eos_token_id": [7, 8], "pad_token_id": 0)")};
  EXPECT_EQ(configs[0].special_tokens.eos, (std::vector<int64_t>{7, 8}));
  for (const char* fields : {
           R"("model_type": "gpt2", "n_inner": 50, "n_positions": 33)",
           R"("model_type": "qwen2", "num_key_value_heads": 3)",
           R"("model_type": "qwen2", "num_key_value_heads": 3, "use_sliding_window": true,
               "max_window_layers": 2, "sliding_window": 7)",
           R"("model_type": "mistral", "num_key_value_heads": 3)",
           R"("model_type": "mistral", "num_key_value_heads": 3, "sliding_window": null)",
           R"("attention_bias": true, "mlp_bias": true)",
           R"("rope_scaling": {"type": "linear", "factor": 2.5})",
           R"("rope_scaling": {"type": "yarn", "factor": 4})",
           R"("rope_scaling": {"type": "yarn", "factor": 4, "beta_fast": 8, "beta_slow": 2,
               "truncate": false, "mscale": 1, "mscale_all_dim": 0.5})",
           R"("use_cache": false, "id2label": {"0": "a"})",
           R"("rope_parameters": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 2,
               "high_freq_factor": 3, "original_max_position_embeddings": 64})",
       }) {
    configs.push_back(parse_with(fields));
    EXPECT_NE(configs.back(), parse_with(""));
  }
  for (const std::string_view name : preset_names()) configs.push_back(*find_preset(name));
  for (const Config& config : configs) EXPECT_EQ(parse_config(print_config(config), "c"), config);
}

// The counts are transformers' for the same configs.
TEST(Presets, HaveTheRightSizes) {
  EXPECT_EQ(count_parameters(*find_preset("tiny")), 885'888);
  EXPECT_EQ(count_parameters(*find_preset("stories15m")), 15'191'712);
  EXPECT_EQ(count_parameters(*find_preset("stories110m")), 109'529'856);
  EXPECT_EQ(count_parameters(*find_preset("qwen3-0.6b")), 596'049'920);
  EXPECT_FALSE(find_preset("huge"));
}

TEST(Initialize, IsNormalAndDependsOnTheSeedAlone) {
  constexpr int64_t kCount = 100'000;
  const std::vector<graph::Parameter> parameters = {{"gain", {5}, 0, false, Role::kGain},
                                                    {"matrix", {100, 1000}, 5}};
  const auto make = [&](uint64_t seed, int threads) {
    set_thread_count(threads);
    std::vector<float> weights(5 + kCount);
    read_all(parameters, random_weights({.init_std = 0.5F}, seed), weights);
    set_thread_count(0);
    return weights;
  };
  const std::vector<float> weights = make(1, 1);
  EXPECT_TRUE(weights == make(1, 3));
  EXPECT_FALSE(weights == make(2, 1));
  EXPECT_EQ(std::count(weights.begin(), weights.begin() + 5, 1.0F), 5);

  const auto moment = [&](int power) {
    double sum = 0;
    for (const float weight : std::span(weights).last(kCount)) sum += std::pow(2 * weight, power);
    return sum / kCount;
  };
  // Four standard errors.
  EXPECT_NEAR(moment(1), 0, 4 * std::sqrt(1.0 / kCount));
  EXPECT_NEAR(moment(2), 1, 4 * std::sqrt(2.0 / kCount));
  EXPECT_NEAR(moment(4), 3, 4 * std::sqrt(96.0 / kCount));
}

TEST(Initialize, GivesTheSameRowsHoweverTheyAreRead) {
  const std::vector<graph::Parameter> parameters = {{"bias", {5}, 0, false, Role::kBias},
                                                    {"m", {100, 999}, 5}};
  std::vector<float> whole(5 + 99'900, 7);
  read_all(parameters, random_weights({}, 3), whole);
  EXPECT_EQ(std::count(whole.begin(), whole.begin() + 5, 0.0F), 5);
  for (const int64_t first : {0, 1, 16, 17, 60}) {
    std::vector<float> rows(size_t{40} * 999);
    random_weights({}, 3)(parameters[1], first, rows);
    EXPECT_TRUE(std::equal(rows.begin(), rows.end(), whole.begin() + 5 + first * 999)) << first;
  }
}

// Lists the parameters of a model with one layer and every adapter that have a mark.
std::set<std::string> marked(const std::string& fields, bool graph::Parameter::* mark) {
  const Config config = parse_with(R"("num_hidden_layers": 1, )" + fields);
  const graph::Model model = build_decoder(config, Lora{2, 4, family_of(config).projections, {5}});
  std::set<std::string> names;
  for (const graph::Call& call : model.calls()) {
    for (const graph::Parameter& weight : call.weights) {
      if (weight.*mark) names.insert(weight.name.substr(call.prefix.size()));
    }
  }
  return names;
}

TEST(Families, MarkWhatEndsABranch) {
  EXPECT_EQ(marked(R"("model_type": "gemma3_text", "num_key_value_heads": 3)",
                   &graph::Parameter::ends_branch),
            (std::set<std::string>{".post_attention_layernorm.weight",
                                   ".post_feedforward_layernorm.weight"}));
  EXPECT_EQ(marked(R"("mlp_bias": true)", &graph::Parameter::ends_branch),
            (std::set<std::string>{".self_attn.o_proj.weight", ".self_attn.o_proj.lora_B.weight",
                                   ".mlp.down_proj.weight", ".mlp.down_proj.bias",
                                   ".mlp.down_proj.lora_B.weight"}));
}

TEST(Families, MarkWhatMeetsOutliers) {
  EXPECT_TRUE(marked(R"("mlp_bias": true)", &graph::Parameter::has_outliers).empty());
  EXPECT_EQ(marked(R"("model_type": "gpt2", "tie_word_embeddings": false)",
                   &graph::Parameter::has_outliers),
            (std::set<std::string>{"transformer.wte.weight", "transformer.wpe.weight",
                                   "lm_head.weight", ".attn.c_attn.weight", ".mlp.c_fc.weight"}));
}

}  // namespace
}  // namespace propane::model
