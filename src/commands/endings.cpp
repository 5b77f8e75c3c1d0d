#include "commands/endings.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_writer.h"
#include "base/staged_folder.h"
#include "base/text_input.h"
#include "generate/generation_config.h"
#include "model/family.h"

namespace propane::commands {
namespace {

using formats::kGenerationFile;

constexpr const char* kRemedy = "correct or remove the file";

std::vector<int64_t> ends_in(const Json& settings) {
  const Json eos = settings["eos_token_id"];
  std::vector<int64_t> ids;
  for (const Json& id : eos.is_null() || eos.is_array() ? eos.items() : std::vector{eos}) {
    ids.push_back(id.integer(-1));  // Some converted models have -1 for "none".
  }
  return ids;
}

std::vector<int64_t> ends_in_file(const std::filesystem::path& file) {
  return ends_in(Json::parse(read_text(file), file.string(), kRemedy));
}

Json read_generation_config(const TokenizerSource& tokenizer) {
  const auto file = tokenizer.files().find(kGenerationFile);
  return Json::parse(file == tokenizer.files().end() ? std::string_view("{}") : file->second,
                     (tokenizer.path().parent_path() / kGenerationFile).string(), kRemedy);
}

// transformers stops at generation_config.json's ids, and not at config.json's.
std::vector<int64_t> stated_ends(const ModelSource& model, const TokenizerSource& tokenizer) {
  const std::vector<int64_t> ids = ends_in(read_generation_config(tokenizer));
  return ids.empty() ? model.config.special_tokens.eos : ids;
}

// Tells whether `--tokenizer` takes the place of one that came with the model.
bool is_replaced(const ModelSource& model, const TokenizerSource& tokenizer) {
  return tokenizer.is_named() && exists(model.tokenizer_path()) &&
         !same_file(model.tokenizer_path(), tokenizer.path());
}

// An id that was chosen for another tokenizer may be ordinary text under this one. With a trained
// model's own tokenizer, an id holds whatever it spells.
bool is_meant(std::optional<int64_t> id, const ModelSource& model,
              const TokenizerSource& tokenizer) {
  if (!id || *id < 0 || *id >= model.config.vocab_size || tokenizer.is_bytes()) return false;
  const text::BpeSpec* spec = tokenizer.spec();
  if (spec == nullptr || (!model.is_random() && !is_replaced(model, tokenizer))) return true;
  return std::ranges::count(spec->added, *id, &text::AddedToken::id) > 0;
}

bool has_all(const std::vector<int64_t>& ids, const auto& wanted) {
  return std::ranges::all_of(wanted, [&](int64_t id) { return std::ranges::count(ids, id) > 0; });
}

// transformers runs every qwen2 model's vocabulary as Qwen's own kind of BPE.
void check_transformers_keeps(const ModelSource& model, const TokenizerSource& tokenizer) {
  const text::BpeSpec* spec = tokenizer.spec();
  if (!family_of(model.config).forces_tokenizer_class || spec == nullptr) return;
  if (tokenizer.rules() != TokenizerSource::Rules::kCurrent) return;
  if (spec->byte_level && !spec->ignore_merges) return;
  throw Error(
      "{}: transformers would give other ids, as it reads a qwen2 model's tokenizer as byte-level "
      "BPE without ignore_merges; give such a tokenizer, or a model_type of llama or qwen3",
      tokenizer.path().string());
}

}  // namespace

std::optional<int32_t> end_of_text(const ModelSource* model, const TokenizerSource& tokenizer) {
  if (tokenizer.spec() == nullptr || tokenizer.is_bytes()) return std::nullopt;
  if (const std::optional<int32_t> id = tokenizer.named_token("eos_token")) return id;
  if (model != nullptr && model->folder && same_file(tokenizer.path(), model->tokenizer_path())) {
    // Only an id that the file states counts, as the family's default may be an ordinary token.
    const std::vector<int64_t> ids = ends_in_file(*model->folder / formats::kConfigFile);
    if (!ids.empty() && ids[0] >= 0) return static_cast<int32_t>(ids[0]);
  }
  for (const char* usual : {"<|endoftext|>", "<|end_of_text|>", "</s>"}) {
    if (const std::optional<int32_t> id = tokenizer.get().find(usual)) return id;
  }
  return std::nullopt;
}

model::SpecialTokens special_tokens(const ModelSource& model, const TokenizerSource& tokenizer,
                                    std::span<const int32_t> taught) {
  const model::SpecialTokens& stated = model.config.special_tokens;
  const auto meant = [&](std::optional<int64_t> id) {
    return is_meant(id, model, tokenizer) ? id : std::nullopt;
  };
  model::SpecialTokens tokens{.bos = meant(stated.bos), .pad = meant(stated.pad)};
  if (model.is_random()) {
    if (const auto bos = meant(tokenizer.named_token("bos_token"))) tokens.bos = bos;
  }

  const auto add_end = [&](std::optional<int64_t> id) {
    if (id && std::ranges::count(tokens.eos, *id) == 0) tokens.eos.push_back(*id);
  };
  for (const int32_t id : taught) add_end(id);
  for (const int64_t id : stated_ends(model, tokenizer)) add_end(meant(id));
  // llama2.c's data, which maderix/ANE shares, has a BOS between stories and never an EOS.
  if (model.file) add_end(tokens.bos);
  // A base model that is given a chat tokenizer ends its replies with that tokenizer's EOS.
  if (tokenizer.spec() != nullptr && (tokens.eos.empty() || is_replaced(model, tokenizer))) {
    add_end(meant(end_of_text(&model, tokenizer)));
  }
  return tokens;
}

std::vector<int32_t> taught_to_adapter(const ModelSource& model, const TokenizerSource& tokenizer) {
  if (model.adapter.empty()) return {};
  for (const std::filesystem::path& folder : model.adapter_folders()) {
    if (!exists(folder / kGenerationFile)) continue;
    const std::vector<int64_t> ids = ends_in_file(folder / kGenerationFile);
    return {ids.begin(), ids.end()};
  }
  // Other trainers record none, and end each row with the tokenizer's EOS.
  const std::optional<int32_t> eos = end_of_text(&model, tokenizer);
  return eos ? std::vector{*eos} : std::vector<int32_t>{};
}

SavedModel describe_saved_model(const ModelSource& model, const TokenizerSource& tokenizer,
                                model::Config config, std::span<const int32_t> taught) {
  check_transformers_keeps(model, tokenizer);
  SavedModel saved{std::move(config), tokenizer.files()};
  const model::SpecialTokens tokens = special_tokens(model, tokenizer, taught);
  saved.config.special_tokens = tokens;

  const bool has_file = saved.files.contains(kGenerationFile);
  if (!has_file && taught.empty()) return saved;
  // config.json may go on naming only some of the ends, as Qwen's does.
  const std::vector<int64_t>& own = model.config.special_tokens.eos;
  if (!own.empty() && has_all(tokens.eos, own) && has_all(own, taught)) {
    saved.config.special_tokens.eos = own;
  }
  const Json stated = read_generation_config(tokenizer);
  const JsonValue before = JsonValue::parse(stated.dump());
  JsonValue settings = before;
  // A new file would hide the settings that an older model keeps in config.json.
  for (const auto& [name, value] : saved.config.other_fields) {
    if (!has_file && generate::is_decoding_field(name)) settings[name] = JsonValue::parse(value);
  }
  if (tokens.eos != ends_in(stated)) {
    settings["eos_token_id"] = tokens.eos.size() > 1 ? JsonValue(tokens.eos)
                               : tokens.eos.empty()  ? JsonValue()
                                                     : JsonValue(tokens.eos[0]);
  }
  for (const auto& [key, id] :
       {std::pair{"bos_token_id", tokens.bos}, {"pad_token_id", tokens.pad}}) {
    const bool is_stale =
        !stated[key].is_null() && !is_meant(stated[key].integer(-1), model, tokenizer);
    if (is_stale || (!has_file && id)) settings[key] = id;
  }
  if (settings != before) saved.files[kGenerationFile] = json_page(settings);
  return saved;
}

}  // namespace propane::commands
