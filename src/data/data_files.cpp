#include "data/data_files.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/text_input.h"
#include "data/records.h"
#include "data/table.h"

namespace propane::data {
namespace {

namespace fs = std::filesystem;
using Split = Paths DataFiles::*;

// If files differ only in these extensions, the first is read: it was made from the others.
constexpr auto kExtensions = std::to_array<std::string_view>(
    {".bin", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".jl", ".txt", ".text", ".raw",
     ".tokens", "", ".parquet", ".arrow", ".gz"});

// These are the words of the datasets library, and a few more that people use.
constexpr auto kSplitWords = std::to_array<std::pair<std::string_view, Split>>({
    {"train", &DataFiles::train},
    {"training", &DataFiles::train},
    {"val", &DataFiles::validation},
    {"valid", &DataFiles::validation},
    {"validation", &DataFiles::validation},
    {"dev", &DataFiles::validation},
    {"test", &DataFiles::test},
    {"testing", &DataFiles::test},
    {"eval", &DataFiles::test},
    {"evaluation", &DataFiles::test},
    {"holdout", &DataFiles::test},
    {"heldout", &DataFiles::test},
});

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

size_t rank_of(const fs::path& file) {
  return std::ranges::find(kExtensions, extension_of(file)) - kExtensions.begin();
}

// Returns the split that the path names last, or null.
Split split_of(const fs::path& relative) {
  if (rank_of(relative) == kExtensions.size()) return nullptr;
  std::string name = ascii_lower(relative.string());
  // Only the first word of a text's name counts, because the rest may be a title: Night Train.txt.
  if (extension_of(relative) == ".txt") name = name.substr(0, name.find(' '));
  Split split = nullptr;
  for (size_t at = 0, end = 0; at < name.size(); at = end + 1) {
    end = std::min(name.find_first_of("-._/ ()0123456789", at), name.size());
    const std::string_view word = std::string_view(name).substr(at, end - at);
    for (const auto& [start, meaning] : kSplitWords) {
      if (word.starts_with(start) && is_among(word.substr(start.size()), {"", "set", "data"})) {
        split = meaning;
      }
    }
  }
  return split;
}

DataFormat format_of(const fs::path& file) {
  const std::string extension = extension_of(file);
  if (extension == ".bin") return DataFormat::kTokens;
  if (is_among(extension, {".jsonl", ".ndjson", ".json", ".csv", ".tsv"})) return DataFormat::kRows;
  if (is_among(extension, {".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz"})) {
    throw Error("{}: is an archive; unpack it first", file.string());
  }
  // Some of these are valid UTF-8, and a model would quietly learn their markup.
  if (is_among(extension, {".parquet", ".arrow", ".npy", ".npz", ".pt", ".pdf", ".docx", ".rtf",
                           ".xlsx", ".xls", ".ods", ".numbers"})) {
    throw Error("{}: propane does not read {} files; give JSONL, CSV, plain text or a .bin file",
                file.string(), extension);
  }
  // Editors and browsers add .txt to a name, and a spreadsheet gives it to tab-separated rows.
  std::string start = read_text_start(file);
  unify_line_ends(start);
  return starts_as_json(start) || starts_as_table(start) ? DataFormat::kRows : DataFormat::kText;
}

// Recognizes the files that data sets keep beside their rows.
bool is_about_data(const fs::path& file) {
  return is_among(ascii_lower(file.stem().string()),
                  {"readme", "license", "dataset_info", "dataset_infos", "dataset_dict"});
}

Paths without_twins(const Paths& files) {
  std::map<fs::path, size_t> best;
  const auto stem = [](fs::path file) { return file.replace_extension(); };
  for (const fs::path& file : files) {
    size_t& rank = best.try_emplace(stem(file), rank_of(file)).first->second;
    rank = std::min(rank, rank_of(file));
  }
  Paths kept = files;
  std::erase_if(kept, [&](const fs::path& file) { return rank_of(file) > best[stem(file)]; });
  return kept;
}

[[noreturn]] void refuse_mixture(const fs::path& file, const fs::path& other) {
  throw Error(
      "{}: cannot be read together with {}; give rows alone, texts alone, or one token file for "
      "each of train and valid",
      file.string(), other.string());
}

DataFormat common_format(const Paths& files) {
  const DataFormat format = format_of(files.front());
  for (const fs::path& file : std::span(files).subspan(1)) {
    if (format == DataFormat::kTokens || format_of(file) != format) refuse_mixture(file, files[0]);
  }
  return format;
}

DataFiles read_folder(const fs::path& folder) {
  DataFiles data;
  Paths unnamed;
  const Paths all = files_under(folder);
  if (all.empty()) throw Error("{}: is empty; give some data", folder.string());
  for (const fs::path& file : all) {
    const Split split = split_of(file.lexically_relative(folder));
    (split != nullptr ? data.*split : unnamed).push_back(file);
  }
  const bool holds_out = !data.validation.empty() || !data.test.empty();
  for (Paths* part : {&data.train, &data.validation, &data.test}) *part = without_twins(*part);
  // Texts that hold nothing out are one corpus, whatever they are called.
  if (!holds_out && (data.train.empty() || format_of(data.train[0]) == DataFormat::kText)) {
    data.train = all;
    std::erase_if(data.train, is_about_data);
    if (data.train.empty() || format_of(data.train[0]) == DataFormat::kText) data.train = all;
    data.format = common_format(data.train);
    return data;
  }
  std::erase_if(unnamed, is_about_data);
  if (data.train.empty()) data.train = std::exchange(unnamed, {});
  const Paths& held_out = !data.validation.empty() ? data.validation : data.test;
  const Paths& first = !data.train.empty() ? data.train : held_out;
  data.format = common_format(first);
  for (const fs::path& file : unnamed) {
    if (extension_of(file) != extension_of(first[0])) continue;
    throw Error(
        "{}: its name does not say whether to train on it or to hold it out, as that of {} does; "
        "put train, valid or test in its name, or move it away",
        file.string(), first[0].filename().string());
  }
  if (!held_out.empty() && common_format(held_out) != data.format) {
    refuse_mixture(held_out[0], first[0]);
  }
  return data;
}

}  // namespace

DataFiles find_data_files(const fs::path& path) {
  if (!exists(path)) throw Error("{}: does not exist; check the path", path.string());
  return is_directory(path) ? read_folder(path) : DataFiles{format_of(path), {path}};
}

Paths files_under(const fs::path& folder) {
  Paths files;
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
  std::sort(files.begin(), files.end());  // The order of a listing is the file system's own.
  return files;
}

}  // namespace propane::data
