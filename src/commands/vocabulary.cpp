#include "commands/vocabulary.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "commands/endings.h"
#include "text/bpe/known_patterns.h"
#include "text/bpe/merger.h"

namespace propane::commands {
namespace {

using formats::Vocabulary;

[[noreturn]] void refuse_to_describe(const std::string& source, std::string_view what) {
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
    if (added.id >= vocab_size) continue;  // The model can neither read nor write it.
    // Gemma adds its runs of space marks, and llama.cpp would print an added token's marks as such.
    const bool is_piece = at(added.id).role == Vocabulary::kNormal && !spec.byte_level;
    if (is_piece && !added.special && added.text.starts_with(formats::kSpaceMark)) continue;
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
  // The name "llama-bpe" also turns ignore_merges on.
  if (patterns == Patterns{text::kLlama3Pattern}) return spec.ignore_merges ? "llama-bpe" : "dbrx";
  if (spec.ignore_merges) refuse_to_describe(source, "ignore_merges");
  if (spec.merges.empty() || patterns == Patterns{text::kGpt2Pattern}) return "gpt-2";
  if (patterns == Patterns{text::kDigitPattern, text::kGpt2Pattern}) return "smollm";
  if (patterns == Patterns{text::kQwenPattern}) return "qwen2";
  refuse_to_describe(source, "pre_tokenizer");
}

void describe_byte_level(const text::BpeSpec& spec, const std::string& source,
                         Vocabulary& vocabulary) {
  for (const text::Normalizer& normalizer : spec.normalizers) {
    if (normalizer.kind != text::Normalizer::kNfc) refuse_to_describe(source, "normalizer");
    vocabulary.composes = true;
  }
  vocabulary.splitting = splitting_of(spec, source);
  for (const text::Merge& merge : spec.merges) {
    vocabulary.merges.push_back(spec.pieces[merge.left] + " " + spec.pieces[merge.right]);
  }
}

bool spans_words(const std::string& piece) {
  return piece.find(formats::kSpaceMark, 1) != std::string::npos;
}

// llama.cpp and run.c have no list of merges, and join any two tokens that spell a third. That
// gives other ids exactly if the merges leave the text of some token in two parts.
void check_merges_are_complete(const text::BpeSpec& spec, const Vocabulary& vocabulary) {
  const text::Merger merger(spec);
  std::vector<text::Merger::Symbol> scratch;
  for (const Vocabulary::Token& token : vocabulary.tokens) {
    if (token.role != Vocabulary::kNormal) continue;
    text::Encoding parts;
    merger.encode({token.text}, scratch, parts);
    if (parts.ids.size() != 2) continue;
    refuse_to_describe(vocabulary.source,
                       fmt::format("merges, which never make the token {}", to_json(token.text)));
  }
}

void describe_sentencepiece(const text::BpeSpec& spec, const std::string& source,
                            Vocabulary& vocabulary) {
  if (!spec.byte_fallback) refuse_to_describe(source, "BPE without byte_fallback");
  if (spec.ignore_merges) refuse_to_describe(source, "ignore_merges");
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
    if (step.space != formats::kSpaceMark || !step.pattern.empty() ||
        (step.split_before_spaces && std::ranges::any_of(spec.pieces, spans_words))) {
      refuse_to_describe(source, "pre_tokenizer");
    }
    vocabulary.adds_space |= step.prefix != text::Splitter::kNever;
    marks_spaces = true;
  }
  if (!marks_spaces) refuse_to_describe(source, "way of spelling spaces");
  check_merges_are_complete(spec, vocabulary);
  vocabulary.unknown = spec.unknown;
}

// llama.cpp finds an added token by its bare text.
void check_added_options(const text::BpeSpec& spec, const Vocabulary& vocabulary) {
  for (const text::AddedToken& token : spec.added) {
    for (const auto& [is_set, option] :
         {std::pair{token.lstrip, "lstrip"},
          {token.rstrip, "rstrip"},
          {token.single_word, "single_word"},
          {token.normalized && vocabulary.adds_space, "normalized"}}) {
      if (!is_set) continue;
      throw Error(
          "{}: llama.cpp would give other ids, as GGUF cannot record the {} of the added token {}; "
          "use --format hf, or train with that option off",
          vocabulary.source, option, to_json(token.text));
    }
  }
}

// Of two added tokens that overlap in a text, llama.cpp takes the longer. The tokenizers library
// takes the leftmost, or one that is not normalized before one that is.
void check_added_overlaps(const TokenizerSource& tokenizer) {
  std::set<std::string_view> texts;
  std::map<int32_t, size_t> sizes;
  for (const text::AddedToken& token : tokenizer.spec()->added) {
    texts.insert(token.text);
    sizes[token.id] = token.text.size();
  }
  const auto check = [&](const std::string& sample, size_t longer) {
    const auto is_as_long = [&](int32_t id) { return sizes[id] >= longer; };
    if (std::ranges::any_of(tokenizer.get().encode(sample), is_as_long)) return;
    throw Error(
        "{}: llama.cpp would give other ids, as added tokens overlap in the text {}; use --format "
        "hf",
        tokenizer.name(), to_json(sample));
  };
  for (const std::string_view left : texts) {
    check(std::string(left), left.size());
    for (size_t at = 1; at < left.size(); ++at) {
      const std::string_view shared = left.substr(at);
      for (auto right = texts.lower_bound(shared);
           right != texts.end() && right->starts_with(shared); ++right) {
        check(std::string(left.substr(0, at)).append(*right), std::max(left.size(), right->size()));
      }
    }
  }
}

// llama.cpp starts every text between added tokens with a space, as a Prepend normalizer does, or
// starts none so. Metaspace does neither.
void check_spaces(const text::BpeSpec& spec, const std::string& source) {
  for (const text::Splitter& step : spec.splitters) {
    if (step.prefix == text::Splitter::kNever) continue;
    throw Error(
        "{}: llama.cpp would give other ids, as it always adds a space after a special token and "
        "this tokenizer does not; use --format hf, or take llama.cpp's spaces by setting "
        "\"legacy\": true and \"tokenizer_class\": \"LlamaTokenizer\" in tokenizer_config.json, "
        "best before training",
        source);
  }
}

void name_special_tokens(const ModelSource& model, const TokenizerSource& tokenizer,
                         Vocabulary& vocabulary) {
  const model::SpecialTokens special =
      special_tokens(model, tokenizer, taught_to_adapter(model, tokenizer));
  const auto named = [&](const char* role) -> std::optional<int64_t> {
    const std::optional<int64_t> id = tokenizer.named_token(role);
    return id < model.config.vocab_size ? id : std::nullopt;
  };
  const std::vector<int32_t> start = tokenizer.get().frame().before;
  if (start.size() > 1) refuse_to_describe(vocabulary.source, "post_processor");
  vocabulary.adds_bos = !start.empty();
  vocabulary.bos = vocabulary.adds_bos ? std::optional<int64_t>(start[0]) : named("bos_token");
  if (!vocabulary.bos) vocabulary.bos = special.bos;
  vocabulary.pad = named("pad_token") ? named("pad_token") : special.pad;
  vocabulary.ends = special.eos;
  if (const std::optional<int64_t> eos = named("eos_token")) {
    std::erase(vocabulary.ends, *eos);
    vocabulary.ends.insert(vocabulary.ends.begin(), *eos);
  }
}

}  // namespace

Vocabulary vocabulary_of(const ModelSource& model, const TokenizerSource& tokenizer,
                         bool for_gguf) {
  std::ignore = tokenizer.get();  // It refuses a tokenizer that has no spec.
  const text::BpeSpec& spec = *tokenizer.spec();
  const std::string source = tokenizer.name();
  const text::ChatSettings chat = tokenizer.chat_settings();
  Vocabulary vocabulary{.source = source,
                        .tokens = tokens_of(spec, model.config.vocab_size, source),
                        .byte_level = spec.byte_level,
                        .chat_template = chat.source};
  (spec.byte_level ? describe_byte_level : describe_sentencepiece)(spec, source, vocabulary);
  if (for_gguf) {
    check_added_options(spec, vocabulary);
    check_added_overlaps(tokenizer);
    check_spaces(spec, source);
  }
  name_special_tokens(model, tokenizer, vocabulary);
  return vocabulary;
}

}  // namespace propane::commands
