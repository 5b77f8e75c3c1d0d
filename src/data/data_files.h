// The files of a data set: their format, and the split that each belongs to.
#pragma once

#include <filesystem>
#include <vector>

namespace propane::data {

using Paths = std::vector<std::filesystem::path>;

enum class DataFormat { kTokens, kRows, kText };

struct DataFiles {
  DataFormat format = DataFormat::kText;
  Paths train;  // It is empty if a folder has only held-out files.
  Paths validation;
  Paths test;
};

// Takes a file, or a folder whose files' names may give their splits. Throws Error.
DataFiles find_data_files(const std::filesystem::path& path);

// Lists the files under a folder and its subfolders in order of path, except hidden ones.
Paths files_under(const std::filesystem::path& folder);

}  // namespace propane::data
