#include "data/corpus.h"

#include <algorithm>

#include "base/refusal.h"
#include "base/text_input.h"
#include "data/token_cache.h"
#include "data/token_file.h"

namespace propane::data {
namespace {

void stream_files(const Paths& files, const TextSink& sink) {
  std::string text;
  for (const std::filesystem::path& file : files) {
    bool is_start = true;
    stream_text(file, [&](std::string_view piece) {
      if (is_start && !text.empty() && !text.ends_with('\n')) sink("\n");
      is_start = false;
      text = piece;
      unify_line_ends(text);
      sink(text);
    });
  }
}

}  // namespace

Part read_texts(const std::string& source, const Paths& files, const text::Tokenizer& tokenizer,
                const Notify& notify) {
  const auto text = [&](const TextSink& sink) { stream_files(files, sink); };
  Part part{source, TokenCache{.notify = notify}.encode(source, text, tokenizer)};
  if (part.tokens.size() == 0) throw Error("{}: is empty; give some text to read", source);
  return part;
}

Tokens read_tokens(const std::filesystem::path& file,
                   const std::function<const text::Tokenizer&()>& tokenizer, int64_t vocab_size) {
  return extension_of(file) == ".bin" ? read_token_file(file, vocab_size)
                                      : Tokens(tokenizer().encode(read_text(file)));
}

bool texts_contain(const Paths& files, std::string_view part) {
  struct Found {};
  std::string recent;
  try {
    stream_files(files, [&](std::string_view piece) {
      recent.erase(0, recent.size() - std::min(recent.size(), part.size()));
      if (recent.append(piece).find(part) != std::string::npos) throw Found{};
    });
  } catch (const Found&) {
    return true;
  }
  return false;
}

void check_vocabulary(const Part& part, int64_t vocab_size) {
  part.tokens.for_each_piece([&](int64_t first, std::span<const int32_t> ids) {
    const auto outside = std::find_if(ids.begin(), ids.end(),
                                      [&](int32_t id) { return id < 0 || id >= vocab_size; });
    if (outside == ids.end()) return;
    throw Error(
        "{}: token {} at index {} is outside the model's vocabulary of {}; encode the text "
        "with this model's tokenizer, or use a model with a larger vocab_size",
        part.source, static_cast<uint32_t>(*outside), first + (outside - ids.begin()), vocab_size);
  });
}

void check_length(const Part& part, int64_t seq) {
  if (part.tokens.size() > seq) return;
  throw Refusal(fmt::format("{}: has {} tokens, too few for one window of {} (a row and one more)",
                            part.source, part.tokens.size(), seq + 1),
                {advise("give more data"), advise("lower", Setting::kSequenceLength)});
}

}  // namespace propane::data
