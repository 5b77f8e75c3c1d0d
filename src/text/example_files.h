// JSONL files as rows for a model.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/notice.h"
#include "text/example.h"

namespace propane::text {

using Paths = std::vector<std::filesystem::path>;

struct ExampleFiles {
  Paths train;
  Paths validation;
};

// Empty unless `path` is a JSON file, a folder with train.jsonl, or a folder of JSON files alone.
std::optional<ExampleFiles> find_example_files(const std::filesystem::path& path);

struct ExampleCounts {
  int64_t rows = 0;
  int64_t cut = 0;
  int64_t without_target = 0;  // Once cut.
  int64_t with_prompt = 0;
  // Of the records, however they were spelled. Not of the tokens, which may hold today's date.
  uint64_t checksum = 0;
};

// Calls visit(line, example) for each row in order, cut to `seq` inputs and one more target, and
// tells of those that were cut or have no target. Throws Error, with the file and the line.
ExampleCounts read_examples(const Paths& files, const ExampleMaker& maker,
                            std::optional<int64_t> seq, const Notify& notify,
                            const std::function<void(int64_t, const Example&)>& visit);

bool has_target(const Example& example);

}  // namespace propane::text
