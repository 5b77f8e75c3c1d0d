// Reads a run's metrics.jsonl.
#pragma once

#include <sstream>
#include <vector>

#include "base/json.h"
#include "support/files.h"

namespace propane::test {

inline std::vector<Json> read_metrics(const std::filesystem::path& run) {
  std::vector<Json> lines;
  std::istringstream text(read(run / "metrics.jsonl"));
  for (std::string line; std::getline(text, line);) lines.push_back(Json::parse(line, line, ""));
  return lines;
}

// Without the timings and the memory, which no two runs share.
inline std::string timeless_metrics(const std::filesystem::path& run) {
  std::string text;
  for (const Json& line : read_metrics(run)) {
    for (const std::string& key : line.keys()) {
      if (key.ends_with("_ms") || key == "tokens_per_s" || key == "peak_memory_bytes") continue;
      text += key + "=" + line[key].dump() + " ";
    }
    text += '\n';
  }
  return text;
}

}  // namespace propane::test
