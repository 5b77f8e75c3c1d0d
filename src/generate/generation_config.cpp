#include "generate/generation_config.h"

#include <algorithm>
#include <array>

namespace propane::generate {
namespace {

constexpr int64_t kMostTokens = 1 << 30;

// These are transformers' defaults. Its older versions wrote them all into the files they saved.
constexpr int64_t kTransformersTopK = 50;
constexpr int64_t kTransformersMaxLength = 20;

constexpr auto kSamplingFields = std::to_array<std::string_view>(
    {"do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty"});

struct Unimplemented {
  enum When { kAlways, kSampling, kGreedy };

  std::string_view name;
  std::string_view neutral = "null";  // The value that changes nothing.
  When when = kAlways;
};

constexpr auto kUnimplemented = std::to_array<Unimplemented>({
    {"bad_words_ids", "[]"},
    {"begin_suppress_tokens", "[]"},
    {"constraints"},
    {"dola_layers"},
    {"encoder_no_repeat_ngram_size", "0"},
    {"encoder_repetition_penalty", "1"},
    {"epsilon_cutoff", "0", Unimplemented::kSampling},
    {"eta_cutoff", "0", Unimplemented::kSampling},
    {"exponential_decay_length_penalty"},
    {"force_words_ids"},
    {"forced_bos_token_id"},
    {"forced_eos_token_id"},
    {"guidance_scale", "1"},
    {"max_time"},
    {"min_length", "0"},
    {"min_new_tokens", "0"},
    {"no_repeat_ngram_size", "0"},
    {"num_beams", "1"},
    {"num_return_sequences", "1"},
    {"penalty_alpha", "0", Unimplemented::kGreedy},
    {"sequence_bias", "[]"},
    {"suppress_tokens", "[]"},
    {"token_healing", "false"},
    {"top_h", "null", Unimplemented::kSampling},
    {"typical_p", "1", Unimplemented::kSampling},
    {"watermarking_config"},
});

void refuse_unimplemented(const Json& file, bool samples, std::string_view remedy) {
  for (const auto& [name, neutral, when] : kUnimplemented) {
    if (when == (samples ? Unimplemented::kGreedy : Unimplemented::kSampling)) continue;
    std::string value = file[name].dump();
    if (value.ends_with(".0")) value.resize(value.size() - 2);
    if (value == "null" || value == neutral) continue;
    file[name].refuse("which propane does not implement", remedy);
  }
}

// A field is not read if a flag overrides it, so that a flag also gets past a bad value.
double choose(std::optional<double> flag, const Json& field, double low, double high,
              double fallback) {
  if (flag) return *flag;
  return field.is_null() ? fallback : field.number(low, high);
}

void choose_sampling(const Request& request, const Json& file, Settings& settings) {
  settings.repetition_penalty = choose(request.repetition_penalty, file["repetition_penalty"],
                                       kLeastPenalty, kMostPenalty, 1);
  // Most files name only special tokens. transformers is then greedy, which makes small models
  // loop, so its defaults are taken only where the author has chosen something.
  if (std::ranges::any_of(kSamplingFields, [&](auto name) { return !file[name].is_null(); })) {
    const bool samples = request.temperature || request.top_k || request.top_p || request.min_p ||
                         (!file["do_sample"].is_null() && file["do_sample"].boolean());
    settings.temperature = samples ? 1 : 0;
    settings.top_k = kTransformersTopK;
    if (!samples) return;
  }
  settings.temperature =
      choose(request.temperature, file["temperature"], 0, kMostTemperature, settings.temperature);
  if (settings.temperature == 0) return;
  if (request.top_k) {
    settings.top_k = *request.top_k;
  } else if (!file["top_k"].is_null()) {
    settings.top_k = std::max<int64_t>(file["top_k"].integer(-1), 0);  // vLLM has -1 for all.
  }
  settings.top_p = choose(request.top_p, file["top_p"], 0, 1, 1);
  settings.min_p = choose(request.min_p, file["min_p"], 0, 1, 0);
}

std::vector<std::string> read_stops(const Json& field) {
  std::vector<std::string> stops;
  for (const Json& stop :
       field.is_null() || field.is_array() ? field.items() : std::vector{field}) {
    if (stops.emplace_back(stop.string()).empty()) stop.refuse("and must hold some text");
  }
  return stops;
}

}  // namespace

bool is_decoding_field(std::string_view name) {
  return name == "max_length" || name == "max_new_tokens" || name == "stop_strings" ||
         std::ranges::count(kSamplingFields, name) > 0 ||
         std::ranges::count(kUnimplemented, name, &Unimplemented::name) > 0;
}

int64_t Decoding::max_tokens_after(int64_t prompt_tokens) const {
  const int64_t room = max_length - prompt_tokens;
  return room > 0 ? std::min(room, settings.max_tokens) : settings.max_tokens;
}

Decoding choose_decoding(const Request& request, const Json& file, int64_t default_max_tokens,
                         std::string_view remedy) {
  Decoding decoding{
      .settings = {.max_tokens = request.max_tokens.value_or(default_max_tokens),
                   .seed = request.seed},
      .stops = request.stops.empty() ? read_stops(file["stop_strings"]) : request.stops};
  choose_sampling(request, file, decoding.settings);
  refuse_unimplemented(file, decoding.settings.temperature > 0, remedy);
  if (request.max_tokens) return decoding;
  if (const Json most = file["max_new_tokens"]; !most.is_null()) {
    decoding.settings.max_tokens = most.integer(1, kMostTokens);
  } else if (const Json length = file["max_length"];
             !length.is_null() && length.integer() != kTransformersMaxLength) {
    decoding.max_length = length.integer();
  }
  return decoding;
}

}  // namespace propane::generate
