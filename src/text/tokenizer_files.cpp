// The rules are those of transformers 5, with one exception. Its classes drop whatever they do not
// expect in tokenizer.json, such as SmolLM2's splitting of digits. The model was trained with those
// parts, so they stay here wherever the saved files can make transformers keep them.
#include "text/tokenizer_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_map>

#include "text/bpe/known_patterns.h"
#include "text/bpe/piece_index.h"

namespace propane::text {
namespace {

using Files = std::map<std::string, std::string>;
// Its keys are sorted, as JsonValue would take quadratic time to hold a vocabulary.
using Edited = nlohmann::json;

constexpr const char* kRemedy = "correct the file, or get it again";
constexpr const char* kDecoder = "added_tokens_decoder";
// It takes tokenizer.json as it is, in transformers 4 and 5.
constexpr const char* kGenericClass = "PreTrainedTokenizerFast";
constexpr const char* kMark = "\u2581";

Json parse_file(const Files& files, const std::filesystem::path& folder, const char* name) {
  const auto file = files.find(name);
  return Json::parse(file == files.end() ? std::string_view("{}") : file->second,
                     (folder / name).string(), kRemedy);
}

// Reads tokenizer_config.json, overlaid with special_tokens_map.json where transformers reads that.
Json read_settings(const Files& files, const std::filesystem::path& folder) {
  Json config = parse_file(files, folder, kTokenizerConfigFile);
  if (!config[kDecoder].is_absent()) return config;
  Edited merged = Edited::parse(config.dump());
  merged.update(Edited::parse(parse_file(files, folder, "special_tokens_map.json").dump()));
  return Json::parse(merged.dump(), (folder / kTokenizerConfigFile).string(), kRemedy);
}

std::map<std::string, std::string> default_tokens(const std::string& class_name) {
  const char* end = "<|endoftext|>";
  if (class_name == "LlamaTokenizer") {
    return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  }
  if (class_name == "GemmaTokenizer") {
    return {{"bos_token", "<bos>"},
            {"eos_token", "<eos>"},
            {"unk_token", "<unk>"},
            {"pad_token", "<pad>"},
            {"mask_token", "<mask>"}};
  }
  if (class_name == "GPT2Tokenizer") {
    return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
  }
  if (class_name == "Qwen2Tokenizer") {
    return {{"eos_token", end}, {"unk_token", end}, {"pad_token", end}};
  }
  return {};
}

bool is_object(const Json& value) { return value.dump().starts_with('{'); }

// A token is written as its text, or as an object with options.
AddedToken read_token(const Json& token, bool special) {
  if (!is_object(token)) return {.text = token.string(), .special = special};
  return read_added_token(token, special);
}

// Lists the tokens that the settings give a role, in the order in which transformers adds them.
std::vector<AddedToken> named_tokens(const Json& settings) {
  std::vector<Json> named;
  named.reserve(kTokenRoles.size());
  for (const char* role : kTokenRoles) named.push_back(settings[role]);
  for (const std::string& key : settings.keys()) {
    if (key.ends_with("_token") && settings[key].dump().starts_with('"')) {
      named.push_back(settings[key]);
    }
  }
  for (const Json& extra :
       {settings["extra_special_tokens"], settings["additional_special_tokens"]}) {
    if (extra.is_array()) {
      std::ranges::copy(extra.items(), std::back_inserter(named));
    } else {
      for (const std::string& key : extra.keys()) named.push_back(extra[key]);
    }
  }
  std::vector<AddedToken> tokens;
  for (const Json& token : named) {
    if (!token.is_null()) tokens.push_back(read_token(token, true));
  }
  return tokens;
}

// The added tokens of a tokenizer. A new one keeps the id that it has among the pieces, or else
// takes the next id, whatever id its file claims for it.
class AddedList {
 public:
  explicit AddedList(const BpeSpec& spec) : pieces_(spec.pieces), next_id_(pieces_.size()) {
    for (const AddedToken& token : spec.added) set(token);
  }

  [[nodiscard]] bool knows(const std::string& text) const {
    return ids_.contains(text) || pieces_.find(text);
  }

  void add(const AddedToken& token) {
    if (!ids_.contains(token.text)) set(token);
  }

  // This also replaces the options of a token that is there.
  void set(AddedToken token) {
    if (token.text.empty()) return;
    const int32_t fresh = pieces_.find(token.text).value_or(next_id_);
    token.id = ids_.emplace(token.text, fresh).first->second;
    if (token.id == next_id_) ++next_id_;
    by_id[token.id] = token;
  }

  std::map<int32_t, AddedToken> by_id;

 private:
  PieceIndex pieces_;
  int32_t next_id_;
  std::unordered_map<std::string, int32_t> ids_;
};

void add_listed_tokens(const Json& settings, const Json& old_list,
                       const std::vector<AddedToken>& named, AddedList& added) {
  const Json decoder = settings[kDecoder];
  std::vector<std::string> ids = decoder.keys();
  std::ranges::stable_sort(ids, {}, &std::string::size);  // This puts "9" before "10".
  for (const std::string& id : ids) added.set(read_token(decoder[id], false));
  if (!decoder.is_absent()) return;

  std::set<std::string> special;
  for (const AddedToken& token : named) special.insert(token.text);
  std::map<int64_t, std::string> texts;
  for (const std::string& text : old_list.keys()) texts[old_list[text].integer()] = text;
  for (const auto& [id, text] : texts) {
    added.add(
        {.text = text, .special = special.contains(text), .normalized = !special.contains(text)});
  }
}

Edited print_token(const AddedToken& token) {
  return {{"content", token.text},          {"special", token.special},
          {"normalized", token.normalized}, {"single_word", token.single_word},
          {"lstrip", token.lstrip},         {"rstrip", token.rstrip}};
}

Edited replace_step(const char* from, const char* to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

// LlamaTokenizer marks spaces by its settings, and not as tokenizer.json says. With `legacy`, the
// marking is SentencePiece's own and llama.cpp's: every text between added tokens gains a space.
void mark_spaces(bool adds_space, bool legacy, Edited& stages) {
  stages["normalizer"] = stages["pre_tokenizer"] = nullptr;
  if (adds_space && legacy) {
    stages["normalizer"] = {
        {"type", "Sequence"},
        {"normalizers", {{{"type", "Prepend"}, {"prepend", kMark}}, replace_step(" ", kMark)}}};
  } else {
    stages["pre_tokenizer"] = {{"type", "Metaspace"},
                               {"replacement", kMark},
                               {"prepend_scheme", adds_space ? "first" : "never"},
                               {"split", false}};
  }
  Edited steps = {replace_step(kMark, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  if (adds_space) steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  stages["decoder"] = {{"type", "Sequence"}, {"decoders", steps}};
}

void split_as_qwen(Edited& stages) {
  stages["normalizer"] = {{"type", "NFC"}};
  const Edited split = {{"type", "Split"},
                        {"pattern", {{"Regex", kQwenPattern}}},
                        {"behavior", "Isolated"},
                        {"invert", false}};
  const Edited bytes = {{"type", "ByteLevel"},
                        {"add_prefix_space", false},
                        {"trim_offsets", false},
                        {"use_regex", false}};
  stages["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", {split, bytes}}};
}

void set_prefix_space(bool adds_space, Edited& stage) {
  if (stage["type"] == "ByteLevel") stage["add_prefix_space"] = adds_space;
  if (stage["type"] != "Sequence") return;
  for (Edited& step : stage["pretokenizers"]) set_prefix_space(adds_space, step);
}

// Makes the edits that one folder needs.
class Resolver {
 public:
  Resolver(Files& files, const BpeSpec& spec, const PairedClass& paired,
           const std::filesystem::path& folder)
      : files_(files),
        spec_(spec),
        folder_(folder),
        is_forced_(paired.is_forced),
        settings_(read_settings(files, folder)),
        config_(Edited::parse(settings_.dump())),
        added_(spec) {
    const Json named = settings_["tokenizer_class"];
    class_ = is_forced_ || named.is_null() ? paired.name : named.string();
    if (class_.ends_with("Fast")) class_.resize(class_.size() - 4);
    add_tokens();
  }

  // Returns whether the file changed.
  bool write_tokenizer(const Json& file) {
    Edited stages = Edited::object();
    for (const std::string& key : file.keys()) {
      if (key != "model") stages[key] = Edited::parse(file[key].dump());
    }
    const Edited before = stages;
    rebuild(stages);
    Edited& list = stages["added_tokens"] = Edited::array();
    for (const auto& [id, token] : added_.by_id) list.emplace_back(print_token(token))["id"] = id;
    if (stages == before) return false;
    stages["model"] = Edited::parse(file["model"].dump());
    files_[kTokenizerFile] = stages.dump() + "\n";
    return true;
  }

  // Call it after write_tokenizer, which settles the added tokens' options.
  void write_config() {
    if (config_.contains(kDecoder)) {
      Edited& decoder = config_[kDecoder] = Edited::object();
      for (const auto& [id, token] : added_.by_id) decoder[std::to_string(id)] = print_token(token);
    }
    // With any of these, some version of transformers would depart from tokenizer.json.
    for (const char* key : {"add_bos_token", "add_eos_token", "auto_map", "fix_mistral_regex",
                            "legacy", "split_special_tokens"}) {
      config_.erase(key);
    }
    if (!spec_.byte_level) config_.erase("add_prefix_space");
    config_["tokenizer_class"] = kGenericClass;
    // Without this, transformers 4 would give the model token_type_ids, which it refuses.
    config_.emplace("model_input_names", Edited::array({"input_ids", "attention_mask"}));
    if (config_.dump() == parse_file(files_, folder_, kTokenizerConfigFile).dump()) return;
    files_[kTokenizerConfigFile] = config_.dump(2) + "\n";
  }

 private:
  void add_tokens() {
    std::vector<AddedToken> named = named_tokens(settings_);
    add_listed_tokens(settings_, parse_file(files_, folder_, "added_tokens.json"), named, added_);
    // A default that the vocabulary lacks is left out, as the model would have no row for it.
    for (const auto& [role, text] : default_tokens(class_)) {
      if (config_.contains(role)) continue;
      config_[role] = added_.knows(text) ? Edited(text) : Edited();
      if (added_.knows(text)) named.push_back({.text = text, .special = true});
    }
    for (const AddedToken& token : named) {
      added_.add(token);
      // Qwen2Tokenizer adds its special tokens once more, without their options.
      if (is_forced_) added_.set({.text = token.text, .special = true});
    }
  }

  void rebuild(Edited& stages) {
    const auto setting = [&](const char* key, bool fallback) {
      return settings_[key].is_null() ? fallback : settings_[key].boolean();
    };
    if (class_ == "LlamaTokenizer" && !spec_.byte_level) {
      mark_spaces(setting("add_prefix_space", true), setting("legacy", false), stages);
      // A normalized token would be looked for with a space before it.
      for (auto& [id, token] : added_.by_id) token.normalized = false;
    }
    if (!spec_.byte_level) return;
    if (is_forced_) split_as_qwen(stages);
    bool adds_space = spec_.splitters.back().prefix != Splitter::kNever;
    if (class_ == "GPT2Tokenizer" || class_ == "Qwen2Tokenizer" || class_ == "GPTNeoXTokenizer") {
      adds_space = setting("add_prefix_space", adds_space);
    }
    set_prefix_space(adds_space, stages["pre_tokenizer"]);
    // transformers 4 applies this setting in every class, and takes false for its default.
    if (adds_space || config_.contains("add_prefix_space"))
      config_["add_prefix_space"] = adds_space;
  }

  Files& files_;
  const BpeSpec& spec_;
  const std::filesystem::path& folder_;
  bool is_forced_;
  std::string class_;  // transformers would load this class. The name leaves out "Fast".
  Json settings_;
  Edited config_;
  AddedList added_;
};

}  // namespace

bool resolve_tokenizer_files(Files& files, const Json& file, const BpeSpec& spec,
                             const PairedClass& paired, const std::filesystem::path& folder) {
  Resolver resolver(files, spec, paired, folder);
  const bool changed = resolver.write_tokenizer(file);
  resolver.write_config();
  return changed;
}

}  // namespace propane::text
