#include "text/example_files.h"

#include <xxhash.h>

#include <algorithm>
#include <exception>

#include "base/error.h"
#include "base/parallel.h"
#include "text/records.h"

namespace propane::text {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kRowsAtOnce = 1024;

Paths first_named(const fs::path& folder, std::initializer_list<std::string> stems) {
  for (const std::string& stem : stems) {
    for (const char* extension : {".jsonl", ".ndjson", ".json"}) {
      if (exists(folder / (stem + extension))) return {folder / (stem + extension)};
    }
  }
  return {};
}

struct MadeRow {
  Example example;
  uint64_t checksum = 0;
  std::exception_ptr failure;
};

std::vector<MadeRow> make_rows(const Records& records, int64_t first, const ExampleMaker& maker) {
  std::vector<MadeRow> rows(std::min(kRowsAtOnce, records.size() - first));
  parallel_for(std::ssize(rows), 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      try {
        const jinja::Value record = records.parse(first + i);
        rows[i].example = maker.make(record);
        const std::string spelling = record.json();
        rows[i].checksum = XXH3_64bits(spelling.data(), spelling.size());
      } catch (...) {
        rows[i].failure = std::current_exception();
        return;
      }
    }
  });
  return rows;
}

// Rows of one file that share a fate.
struct Tally {
  int64_t count = 0;
  int64_t first_line = 0;

  void add(int64_t line) {
    if (count++ == 0) first_line = line;
  }
};

void read_file(const fs::path& file, const ExampleMaker& maker, std::optional<int64_t> seq,
               const Notify& notify, const std::function<void(int64_t, const Example&)>& visit,
               ExampleCounts& counts) {
  const Records records(file);
  if (records.size() == 0) throw Error("{}: has no rows; give some data", file.string());
  Tally cut;
  Tally idle;
  int64_t longest = 0;
  for (int64_t index = 0; index < records.size();) {
    for (MadeRow& row : make_rows(records, index, maker)) {
      const int64_t line = records.line(index++);
      try {
        if (row.failure) std::rethrow_exception(row.failure);
      } catch (const Error& error) {
        throw Error("{}:{}: {}", file.string(), line, error.what());
      }
      Example& example = row.example;
      longest = std::max<int64_t>(longest, std::ssize(example.ids) - 1);
      if (seq && std::ssize(example.ids) > *seq + 1) {
        cut.add(line);
        example.ids.resize(*seq + 1);
        example.is_target.resize(*seq + 1);
      }
      if (!has_target(example)) idle.add(line);
      counts.with_prompt += example.has_prompt ? 1 : 0;
      counts.checksum = XXH3_64bits_withSeed(&row.checksum, sizeof row.checksum, counts.checksum);
      visit(line, example);
    }
  }
  counts.rows += records.size();
  counts.cut += cut.count;
  counts.without_target += idle.count;
  if (cut.count > 0) {
    notify(fmt::format(
        "{}: {} of {} rows are cut at --seq-len {}, the first on line {}; the longest needs {}",
        file.string(), cut.count, records.size(), *seq, cut.first_line, longest));
  }
  if (idle.count > 0) {
    notify(fmt::format("{}: {} of {} rows have no target and are left out, the first on line {}",
                       file.string(), idle.count, records.size(), idle.first_line));
  }
}

}  // namespace

std::optional<ExampleFiles> find_example_files(const fs::path& path) {
  if (!is_directory(path)) {
    if (exists(path) && is_json_file(path)) return ExampleFiles{{path}};
    return std::nullopt;
  }
  if (exists(path / "train.bin")) return std::nullopt;  // Made from what lies beside it.
  ExampleFiles files{first_named(path, {"train"})};
  if (!files.train.empty()) {
    files.validation = first_named(path, {"valid", "val", "validation"});
    return files;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    if (entry.path().filename().string().starts_with('.')) continue;
    if (!is_json_file(entry.path())) return std::nullopt;
    files.train.push_back(entry.path());
  }
  std::sort(files.train.begin(), files.train.end());
  return files.train.empty() ? std::nullopt : std::optional(files);
}

bool has_target(const Example& example) {
  return std::find(example.is_target.begin(), example.is_target.end(), true) !=
         example.is_target.end();
}

ExampleCounts read_examples(const Paths& files, const ExampleMaker& maker,
                            std::optional<int64_t> seq, const Notify& notify,
                            const std::function<void(int64_t, const Example&)>& visit) {
  ExampleCounts counts;
  for (const fs::path& file : files) read_file(file, maker, seq, notify, visit, counts);
  return counts;
}

}  // namespace propane::text
