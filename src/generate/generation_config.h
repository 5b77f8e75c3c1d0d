// Decides how to decode, from the user's flags and the model's `generation_config.json`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "generate/generate.h"

namespace propane::generate {

inline constexpr double kMostTemperature = 1e6;
inline constexpr double kLeastPenalty = 1e-3, kMostPenalty = 1e3;

// Whatever the user leaves unset is the model's to decide, or else propane's.
struct Request {
  std::optional<int64_t> max_tokens;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::vector<std::string> stops;  // Each is UTF-8, and not empty.
  int64_t seed = 0;
};

struct Decoding {
  Settings settings;  // Its context is not decided here.
  std::vector<std::string> stops;
  int64_t max_length = 0;  // The model's limit on a prompt and its continuation; 0 for none.

  // Says how many tokens may follow a prompt.
  [[nodiscard]] int64_t max_tokens_after(int64_t prompt_tokens) const;
};

// `file` has the fields of transformers' GenerationConfig. Its max_length, which most often
// repeats the model's context, can only shorten a text. Throws Error for a field that would change
// the text and is not implemented, with `remedy`.
Decoding choose_decoding(const Request& request, const Json& file, int64_t default_max_tokens,
                         std::string_view remedy = "remove it");

// Says whether choose_decoding reads a field of this name.
bool is_decoding_field(std::string_view name);

}  // namespace propane::generate
