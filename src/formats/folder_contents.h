// The files of a folder that some tool would load as a part of its model.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace propane::formats {

// Lists the names that write_hf_folder may write, the weights first, and then other tools' files in
// `folder`: shards, pickles, further templates, and an adapter that transformers applies.
std::vector<std::string> model_file_names(const std::filesystem::path& folder);

}  // namespace propane::formats
