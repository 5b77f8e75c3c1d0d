#include "text/bpe/spec.h"

#include <algorithm>
#include <unordered_map>

#include "text/bpe/known_patterns.h"
#include "text/bpe/piece_index.h"
#include "text/utf8.h"

namespace propane::text {
namespace {

constexpr std::string_view kUnsupported = "which propane does not implement";
constexpr std::string_view kUseTokenFile =
    "tokenize the data with transformers, and give it as a token file (.bin)";

// Real files are far below these, which bound the work and the growth for each byte of text.
constexpr size_t kMaxSteps = 16;
constexpr size_t kMaxTokenBytes = 1024;
constexpr size_t kMaxPatternBytes = 16384;
constexpr size_t kMaxGrowth = 64;

[[noreturn]] void refuse_feature(const Json& field) { field.refuse(kUnsupported, kUseTokenFile); }

bool flag_or(const Json& field, bool fallback) {
  return field.is_null() ? fallback : field.boolean();
}

const std::string& short_text(const Json& field, size_t longest = kMaxTokenBytes) {
  const std::string& text = field.string();
  if (text.empty()) field.refuse("and may not be empty");
  if (text.size() > longest) field.refuse("which is over " + std::to_string(longest) + " bytes");
  return text;
}

std::string single_character(const Json& field) {
  const std::string& text = short_text(field);
  if (first_character(text).size != text.size()) field.refuse("and must be one character");
  return text;
}

// Lists the steps of a stage, with its Sequences flattened.
std::vector<Json> steps_of(const Json& stage, std::string_view list) {
  if (stage.is_null()) return {};
  if (stage["type"].string() != "Sequence") return {stage};
  std::vector<Json> steps;
  for (const Json& item : stage[list].items()) {
    for (Json& step : steps_of(item, list)) steps.push_back(std::move(step));
    if (steps.size() > kMaxSteps) stage[list].refuse("which has more than 16 steps");
  }
  return steps;
}

// Reads the Replace steps of one stage.
class Replacements {
 public:
  std::pair<std::string, std::string> read(const Json& step) {
    if (step["pattern"]["String"].is_null()) refuse_feature(step["pattern"]);
    const std::string& to = step["content"].string();
    growth_ *= std::max<size_t>(to.size(), 1);
    if (growth_ > kMaxGrowth) step["content"].refuse("which could make a text 64 times as long");
    return {short_text(step["pattern"]["String"]), to};
  }

 private:
  size_t growth_ = 1;
};

void read_normalizers(const Json& stage, BpeSpec& spec) {
  static const std::unordered_map<std::string_view, Normalizer::Kind> kForms = {
      {"NFC", Normalizer::kNfc},
      {"NFD", Normalizer::kNfd},
      {"NFKC", Normalizer::kNfkc},
      {"NFKD", Normalizer::kNfkd}};
  Replacements replacements;
  for (const Json& step : steps_of(stage, "normalizers")) {
    const std::string& type = step["type"].string();
    if (const auto form = kForms.find(type); form != kForms.end()) {
      spec.normalizers.push_back({form->second});
    } else if (type == "Prepend") {
      spec.normalizers.push_back({Normalizer::kPrepend, "", short_text(step["prepend"], 16)});
    } else if (type == "Replace") {
      const auto [from, to] = replacements.read(step);
      spec.normalizers.push_back({Normalizer::kReplace, from, to});
    } else {
      refuse_feature(step["type"]);
    }
  }
}

Splitter::Prefix prefix_of(const Json& metaspace) {
  if (!flag_or(metaspace["add_prefix_space"], true)) return Splitter::kNever;
  const Json scheme = metaspace["prepend_scheme"];
  if (scheme.is_null() || scheme.string() == "always") return Splitter::kEveryPiece;
  if (scheme.string() == "first") return Splitter::kFirstPiece;
  if (scheme.string() == "never") return Splitter::kNever;
  refuse_feature(scheme);
}

// Gemma splits at spaces after its normalizer has replaced them all, which changes nothing.
bool never_matches(const Json& split, const BpeSpec& spec) {
  const Json text = split["pattern"]["String"];
  if (text.is_null() || spec.normalizers.empty() || !spec.splitters.empty()) return false;
  const Normalizer& last = spec.normalizers.back();
  return text.string() == " " && last.from == " " && last.to.find(' ') == std::string::npos &&
         !flag_or(split["invert"], false);
}

void read_splitters(const Json& stage, BpeSpec& spec) {
  for (const Json& step : steps_of(stage, "pretokenizers")) {
    const std::string& type = step["type"].string();
    if (spec.byte_level) {
      step["type"].refuse("which propane does not implement after ByteLevel", kUseTokenFile);
    }
    if (type == "Split" && never_matches(step, spec)) continue;
    Splitter& splitter = spec.splitters.emplace_back();
    if (type == "ByteLevel") {
      spec.byte_level = true;
      if (step["add_prefix_space"].boolean()) splitter.prefix = Splitter::kEveryPiece;
      if (flag_or(step["use_regex"], true)) splitter.pattern = kGpt2Pattern;
    } else if (type == "Split") {
      if (step["behavior"].string() != "Isolated") refuse_feature(step["behavior"]);
      if (step["pattern"]["Regex"].is_null()) refuse_feature(step["pattern"]);
      // `invert` swaps matches and gaps, which Isolated treats alike.
      splitter.pattern = short_text(step["pattern"]["Regex"], kMaxPatternBytes);
    } else if (type == "Digits") {
      splitter.pattern = step["individual_digits"].boolean() ? kDigitPattern : kNumberPattern;
    } else if (type == "Metaspace") {
      splitter.space = single_character(step["replacement"]);
      splitter.prefix = prefix_of(step);
      splitter.split_before_spaces = flag_or(step["split"], true);
    } else {
      refuse_feature(step["type"]);
    }
  }
}

void read_decoder(const Json& stage, BpeSpec& spec) {
  if (stage.is_null()) spec.decoder.push_back({DecoderStep::kJoinWithSpaces});
  Replacements replacements;
  bool fused = false;  // Then steps see the whole text, and only Strip can be done by the token.
  for (const Json& step : steps_of(stage, "decoders")) {
    const std::string& type = step["type"].string();
    if (type == "Fuse") {
      fused = true;
    } else if (type == "Strip" && fused) {
      if (step["stop"].integer() != 0) refuse_feature(step["stop"]);
      if (step["start"].integer(0, 1) == 0) continue;
      spec.decoder.push_back({DecoderStep::kStripFirst, single_character(step["content"])});
    } else if (type == "ByteLevel" && spec.decoder.empty() && !fused) {
      spec.decoder.push_back({DecoderStep::kByteLevel});
      fused = true;
    } else if (type == "Replace" && !fused) {
      const auto [from, to] = replacements.read(step);
      spec.decoder.push_back({DecoderStep::kReplace, from, to});
    } else if (type == "ByteFallback" && !fused) {
      spec.decoder.push_back({DecoderStep::kByteFallback});
    } else if (type == "Metaspace" && !fused) {
      const bool strips = prefix_of(step) != Splitter::kNever;
      spec.decoder.push_back({strips ? DecoderStep::kMetaspace : DecoderStep::kReplace,
                              single_character(step["replacement"]), " "});
    } else {
      step["type"].refuse("which propane does not implement at this place", kUseTokenFile);
    }
  }
}

void read_pieces(const Json& vocab, BpeSpec& spec) {
  std::vector<std::string> keys = vocab.keys();
  if (keys.empty()) vocab.refuse("and must hold the tokens");
  // Some ids may be unused, but not so many that a small file could claim all memory.
  const int64_t largest = 2 * std::ssize(keys) + 1024;
  for (std::string& key : keys) {
    const Json entry = vocab[key];
    const int64_t id = entry.integer(0, largest);
    if (id >= std::ssize(spec.pieces)) spec.pieces.resize(id + 1);
    if (key.empty()) entry.refuse("but a token may not be empty");
    if (!spec.pieces[id].empty()) entry.refuse("which is another token's id too");
    spec.pieces[id] = std::move(key);
  }
}

// Each is "left right", or in newer files ["left", "right"].
void read_merges(const Json& merges, const PieceIndex& index, BpeSpec& spec) {
  if (merges.is_null()) merges.refuse("and must be a list");
  std::string joined;
  for (const Json& merge : merges.items()) {
    size_t middle = 0;
    if (merge.is_array()) {
      const std::vector<Json> sides = merge.items();
      if (sides.size() != 2) merge.refuse("and must be two tokens");
      middle = sides[0].string().size();
      joined.assign(sides[0].string()).append(sides[1].string());
    } else {
      joined = merge.string();
      if (joined.starts_with("#version")) continue;
      if (std::count(joined.begin(), joined.end(), ' ') != 1)
        merge.refuse("and must be two tokens");
      middle = joined.find(' ');
      joined.erase(middle, 1);
    }
    const auto id = [&](std::string_view piece) {
      const auto found = index.find(piece);
      if (!found) merge.refuse("but model.vocab lacks " + to_json(piece));
      return *found;
    };
    const std::string_view both = joined;
    spec.merges.push_back({id(both.substr(0, middle)), id(both.substr(middle)), id(both)});
  }
}

void check_model(const Json& model) {
  if (model.is_null()) model.refuse("so this is not a tokenizer");
  // Early files, GPT-2's among them, name no type.
  if (model["type"].is_null() ? model["merges"].is_null() : model["type"].string() != "BPE") {
    model["type"].refuse("and propane has only BPE", kUseTokenFile);
  }
  if (!model["dropout"].is_null() && model["dropout"].number() != 0) {
    refuse_feature(model["dropout"]);
  }
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].is_null() && !model[affix].string().empty()) refuse_feature(model[affix]);
  }
}

void read_model_options(const Json& model, const PieceIndex& index, BpeSpec& spec) {
  spec.byte_fallback = flag_or(model["byte_fallback"], false);
  if (spec.byte_fallback && spec.byte_level) {
    model["byte_fallback"].refuse("which propane does not implement with ByteLevel", kUseTokenFile);
  }
  spec.ignore_merges = flag_or(model["ignore_merges"], false);
  spec.fuse_unknown = flag_or(model["fuse_unk"], false);
  const Json unknown = model["unk_token"];
  if (unknown.is_null()) return;
  spec.unknown = index.find(unknown.string());
  if (!spec.unknown && !spec.byte_level && !spec.byte_fallback) {
    unknown.refuse("which model.vocab lacks");
  }
}

// The tokenizers library ignores the ids in this list. A token keeps the id that it has in the
// vocabulary, or takes the next one.
void read_added(const Json& list, const PieceIndex& index, BpeSpec& spec) {
  int32_t next = index.size();
  std::unordered_map<std::string, size_t> place_of;
  for (const Json& entry : list.items()) {
    if (entry["content"].string().empty()) continue;
    AddedToken token = read_added_token(entry);
    const auto [place, is_new] = place_of.emplace(token.text, spec.added.size());
    if (is_new) {
      const auto piece = index.find(token.text);
      spec.added.push_back({piece ? *piece : next++});
    }
    token.id = spec.added[place->second].id;
    spec.added[place->second] = std::move(token);
  }
}

Frame read_template(const Json& step, int64_t id_count) {
  Frame frame;
  int texts = 0;
  const std::vector<Json> items = step["single"].items();
  if (items.size() > kMaxSteps) step["single"].refuse("which has more than 16 parts");
  for (const Json& item : items) {
    if (!item["Sequence"].is_null()) {
      ++texts;
      continue;
    }
    const Json ids = step["special_tokens"][item["SpecialToken"]["id"].string()]["ids"];
    if (ids.is_null()) ids.refuse("and must list the ids of that token");
    for (const Json& id : ids.items()) {
      (texts == 0 ? frame.before : frame.after)
          .push_back(static_cast<int32_t>(id.integer(0, id_count - 1)));
    }
  }
  if (texts != 1) step["single"].refuse("and must hold the text once");
  return frame;
}

void read_frame(const Json& stage, BpeSpec& spec) {
  int64_t id_count = std::ssize(spec.pieces);
  for (const AddedToken& token : spec.added) id_count = std::max<int64_t>(id_count, token.id + 1);
  for (const Json& step : steps_of(stage, "processors")) {
    const std::string& type = step["type"].string();
    if (type == "ByteLevel") continue;  // It changes no id.
    if (type != "TemplateProcessing") refuse_feature(step["type"]);
    const auto [before, after] = read_template(step, id_count);
    spec.frame.before.insert(spec.frame.before.begin(), before.begin(), before.end());
    spec.frame.after.insert(spec.frame.after.end(), after.begin(), after.end());
  }
}

}  // namespace

AddedToken read_added_token(const Json& entry, bool special) {
  special = flag_or(entry["special"], special);
  return {.text = short_text(entry["content"]),
          .special = special,
          .normalized = flag_or(entry["normalized"], !special),
          .single_word = flag_or(entry["single_word"], false),
          .lstrip = flag_or(entry["lstrip"], false),
          .rstrip = flag_or(entry["rstrip"], false)};
}

BpeSpec read_bpe_spec(const Json& file) {
  const Json model = file["model"];
  check_model(model);
  BpeSpec spec;
  read_normalizers(file["normalizer"], spec);
  read_splitters(file["pre_tokenizer"], spec);
  read_decoder(file["decoder"], spec);
  read_pieces(model["vocab"], spec);
  const PieceIndex index(spec.pieces);
  read_merges(model["merges"], index, spec);
  read_model_options(model, index, spec);
  read_added(file["added_tokens"], index, spec);
  read_frame(file["post_processor"], spec);
  return spec;
}

}  // namespace propane::text
