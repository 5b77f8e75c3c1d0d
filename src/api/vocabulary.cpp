#include "api/vocabulary.h"

#include <algorithm>

#include "base/error.h"
#include "text/bpe/known_patterns.h"
#include "text/bpe/spec.h"

namespace propane::api {
namespace {

using formats::Vocabulary;

[[noreturn]] void refuse_to_describe(const std::string& source, const char* what) {
  throw Error("{}: GGUF and llama2.c cannot describe its {}; use --format hf", source, what);
}

bool is_byte_piece(const std::string& text) {
  return text.size() == 6 && text.starts_with("<0x") && text.ends_with('>');
}

std::vector<Vocabulary::Token> tokens_of(const text::BpeSpec& spec, int64_t vocab_size,
                                         const std::string& source) {
  std::vector<Vocabulary::Token> tokens(vocab_size);
  const auto at = [&](int64_t id) -> Vocabulary::Token& {
    if (id < vocab_size) return tokens[id];
    throw Error("{}: has a token with id {}, and the model has only {}; use the model's tokenizer",
                source, id, vocab_size);
  };
  for (int64_t id = 0; id < vocab_size; ++id) {
    tokens[id] = {fmt::format("[PAD{}]", id), Vocabulary::kUnused};
  }
  // A tokenizer.json has no scores, but the order of its merges says the same.
  const auto last_score = -static_cast<float>(spec.merges.size());
  for (int64_t id = 0; id < std::ssize(spec.pieces); ++id) {
    const std::string& piece = spec.pieces[id];
    if (piece.empty()) continue;
    const bool byte = spec.byte_fallback && is_byte_piece(piece);
    at(id) = {piece, byte ? Vocabulary::kByte : Vocabulary::kNormal, last_score};
  }
  for (int64_t rank = std::ssize(spec.merges) - 1; rank >= 0; --rank) {
    at(spec.merges[rank].result).score = -static_cast<float>(rank);
  }
  for (const text::AddedToken& added : spec.added) {
    at(added.id).text = added.text;
    at(added.id).role = added.special ? Vocabulary::kControl : Vocabulary::kUserDefined;
  }
  if (spec.unknown && !spec.byte_level) at(*spec.unknown).role = Vocabulary::kUnknown;
  return tokens;
}

// llama.cpp knows each way to split a text by a name.
std::string splitting_of(const text::BpeSpec& spec, const std::string& source) {
  using Patterns = std::vector<std::string_view>;
  Patterns patterns;
  for (const text::Splitter& splitter : spec.splitters) {
    if (splitter.prefix != text::Splitter::kNever) refuse_to_describe(source, "add_prefix_space");
    if (!splitter.pattern.empty()) patterns.push_back(splitter.pattern);
  }
  if (patterns == Patterns{text::kLlama3Pattern}) return "llama-bpe";
  if (spec.ignore_merges) refuse_to_describe(source, "ignore_merges");
  if (spec.merges.empty() || patterns == Patterns{text::kGpt2Pattern}) return "gpt-2";
  if (patterns == Patterns{text::kDigitPattern, text::kGpt2Pattern}) return "smollm";
  if (patterns == Patterns{text::kQwenPattern}) return "qwen2";
  refuse_to_describe(source, "pre_tokenizer");
}

void describe_byte_level(const text::BpeSpec& spec, const std::string& source,
                         Vocabulary& vocabulary) {
  // llama.cpp has no normalizers. Qwen's NFC is let pass, since most text is in that form already.
  for (const text::Normalizer& normalizer : spec.normalizers) {
    if (normalizer.kind != text::Normalizer::kNfc) refuse_to_describe(source, "normalizer");
  }
  vocabulary.splitting = splitting_of(spec, source);
  for (const text::Merge& merge : spec.merges) {
    vocabulary.merges.push_back(spec.pieces[merge.left] + " " + spec.pieces[merge.right]);
  }
}

void describe_sentencepiece(const text::BpeSpec& spec, const std::string& source,
                            Vocabulary& vocabulary) {
  if (!spec.byte_fallback) refuse_to_describe(source, "BPE without byte_fallback");
  bool marks_spaces = false;
  for (const text::Normalizer& step : spec.normalizers) {
    const bool prepends = step.kind == text::Normalizer::kPrepend;
    const bool marks = step.kind == text::Normalizer::kReplace && step.from == " ";
    if (step.to != formats::kSpaceMark || !(prepends || marks)) {
      refuse_to_describe(source, "normalizer");
    }
    vocabulary.adds_space |= prepends;
    marks_spaces |= marks;
  }
  for (const text::Splitter& step : spec.splitters) {
    if (step.space != formats::kSpaceMark || !step.pattern.empty()) {
      refuse_to_describe(source, "pre_tokenizer");
    }
    vocabulary.adds_space |= step.prefix != text::Splitter::kNever;
    marks_spaces = true;
  }
  if (!marks_spaces) refuse_to_describe(source, "way of spelling spaces");
  vocabulary.unknown = spec.unknown;
}

// A string, or a list of named templates.
std::string chat_template_of(const formats::Files& files, const Json& settings) {
  if (files.contains("chat_template.jinja")) return files.at("chat_template.jinja");
  const Json field = settings["chat_template"];
  if (!field.is_array()) return field.is_null() ? "" : field.string();
  for (const Json& item : field.items()) {
    if (item["name"].string() == "default") return item["template"].string();
  }
  return "";
}

// A string, or an object that has it as its content.
std::optional<int64_t> id_named(const Json& field, const Vocabulary& vocabulary) {
  if (field.is_null()) return std::nullopt;
  const std::string text = (field.dump().starts_with('{') ? field["content"] : field).string();
  const auto found = std::ranges::find(vocabulary.tokens, text, &Vocabulary::Token::text);
  if (found == vocabulary.tokens.end()) return std::nullopt;
  return found - vocabulary.tokens.begin();
}

void name_special_tokens(const text::Frame& frame, const Json& settings,
                         const model::SpecialTokens& of_model, Vocabulary& vocabulary) {
  const auto choose = [&](const std::vector<int32_t>& added, const char* name,
                          std::optional<int64_t> fallback) -> std::optional<int64_t> {
    if (!added.empty()) return added[0];
    if (const auto id = id_named(settings[name], vocabulary)) return id;
    return fallback < std::ssize(vocabulary.tokens) ? fallback : std::nullopt;
  };
  vocabulary.bos = choose(frame.before, "bos_token", of_model.bos);
  vocabulary.eos = choose(frame.after, "eos_token",
                          of_model.eos.empty() ? std::nullopt : std::optional(of_model.eos[0]));
  vocabulary.pad = choose({}, "pad_token", of_model.pad);
  vocabulary.adds_bos = !frame.before.empty();
  vocabulary.adds_eos = !frame.after.empty();
}

}  // namespace

Vocabulary vocabulary_of(const formats::Files& files, const model::Config& config,
                         const std::string& source) {
  const text::BpeSpec spec = text::read_bpe_spec(
      Json::parse(files.at("tokenizer.json"), source, "download the tokenizer again"));
  const auto found = files.find("tokenizer_config.json");
  const Json settings = Json::parse(found == files.end() ? std::string_view("{}") : found->second,
                                    "the tokenizer_config.json beside " + source, "correct it");
  if (spec.frame.before.size() > 1 || spec.frame.after.size() > 1) {
    refuse_to_describe(source, "post_processor");
  }
  Vocabulary vocabulary{.tokens = tokens_of(spec, config.vocab_size, source),
                        .byte_level = spec.byte_level,
                        .chat_template = chat_template_of(files, settings)};
  (spec.byte_level ? describe_byte_level : describe_sentencepiece)(spec, source, vocabulary);
  name_special_tokens(spec.frame, settings, config.special_tokens, vocabulary);
  return vocabulary;
}

}  // namespace propane::api
