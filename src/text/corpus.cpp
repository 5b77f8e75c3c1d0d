#include "text/corpus.h"

#include <algorithm>

#include "base/error.h"
#include "base/text_input.h"
#include "text/token_cache.h"
#include "text/token_file.h"

namespace propane::text {
namespace {

namespace fs = std::filesystem;
using GetTokenizer = std::function<const Tokenizer&()>;

bool is_token_file(const fs::path& path) { return extension_of(path) == ".bin"; }

// Some of these are valid UTF-8, and a model would quietly learn their markup.
void refuse_other_forms(const fs::path& path) {
  const std::string extension = extension_of(path);
  const auto is_among = [&](std::initializer_list<std::string_view> extensions) {
    return std::find(extensions.begin(), extensions.end(), extension) != extensions.end();
  };
  if (is_among({".jsonl", ".ndjson", ".json"})) {
    throw Error("{}: is JSON among other files; give it alone, or name it train.jsonl",
                path.string());
  }
  if (is_among({".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz"})) {
    throw Error("{}: is an archive; unpack it first", path.string());
  }
  if (is_among({".parquet", ".arrow", ".npy", ".npz", ".pt", ".pdf", ".docx", ".rtf"})) {
    throw Error("{}: propane does not read {} files; give plain text, or uint16 ids in a .bin file",
                path.string(), extension);
  }
}

// The files of `source`, one after another, each starting on a new line.
void stream_documents(const fs::path& source, const std::vector<fs::path>& files,
                      const TextSink& sink) {
  std::string text;
  for (const fs::path& file : files) {
    bool is_start = true;
    stream_text(file, [&](std::string_view piece) {
      if (is_start && !text.empty() && !text.ends_with('\n')) sink("\n");
      is_start = false;
      text = piece;
      unify_line_ends(text);
      sink(text);
    });
  }
  if (text.empty()) throw Error("{}: is empty; give some text to read", source.string());
}

// Sorted, since the order of a listing is the file system's own.
std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      files.push_back(entry->path());
    } else if (entry->is_symlink()) {
      throw Error(
          "{}: is a link to a folder, which propane does not follow; link its files instead",
          entry->path().string());
    }
  }
  std::sort(files.begin(), files.end());
  return files;
}

Part read_part(const fs::path& source, const std::vector<fs::path>& files,
               const GetTokenizer& tokenizer, const Notify& notify) {
  if (files.size() == 1 && is_token_file(files[0])) {
    return {files[0].string(), read_token_file(files[0])};
  }
  for (const fs::path& file : files) {
    if (is_token_file(file)) {
      throw Error(
          "{}: is a token file among other files; give it alone, or name a pair train.bin "
          "and val.bin",
          file.string());
    }
    refuse_other_forms(file);
  }
  const auto text = [&](const TextSink& sink) { stream_documents(source, files, sink); };
  return {source.string(), TokenCache{.notify = notify}.encode(source.string(), text, tokenizer())};
}

Corpus read_folder(const fs::path& folder, const GetTokenizer& tokenizer, const Notify& notify) {
  // Token files first: the text that they were made from often lies beside them.
  for (const std::string extension : {".bin", ".txt"}) {
    const fs::path train = folder / ("train" + extension);
    for (const char* name : {"valid", "val", "validation"}) {
      const fs::path validation = folder / (name + extension);
      if (exists(train) && exists(validation)) {
        return {read_part(train, {train}, tokenizer, notify),
                read_part(validation, {validation}, tokenizer, notify)};
      }
    }
  }
  return {read_part(folder, files_under(folder), tokenizer, notify)};
}

}  // namespace

Corpus read_corpus(const fs::path& path, const GetTokenizer& tokenizer, int64_t vocab_size,
                   const Notify& notify) {
  if (!exists(path)) throw Error("{}: does not exist; check the path", path.string());
  Corpus corpus = is_directory(path) ? read_folder(path, tokenizer, notify)
                                     : Corpus{read_part(path, {path}, tokenizer, notify)};
  check_vocabulary(corpus.train, vocab_size);
  if (corpus.validation) check_vocabulary(*corpus.validation, vocab_size);
  return corpus;
}

Corpus split(Corpus corpus, double fraction) {
  if (fraction == 0) {
    corpus.validation.reset();
  } else if (!corpus.validation) {
    const Tokens all = corpus.train.tokens;
    const auto kept = static_cast<int64_t>(static_cast<double>(all.size()) * (1 - fraction));
    corpus.train.tokens = all.slice(0, kept);
    corpus.validation = {corpus.train.source, all.slice(kept, all.size() - kept)};
  }
  return corpus;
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
  throw Error(
      "{}: has {} tokens, too few for one window of {} (--seq-len and one more); give more data, "
      "or lower --seq-len",
      part.source, part.tokens.size(), seq + 1);
}

}  // namespace propane::text
