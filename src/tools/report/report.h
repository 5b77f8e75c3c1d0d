// One HTML page that compares runs. It has no script, and loads nothing.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "train/run_reader.h"

namespace propane::tools {

// Each is named by the last part of its path, unless two would then share a name. Throws Error for
// a folder that holds no run.
std::vector<train::RunView> read_runs(std::span<const std::string> folders);

std::string make_report(std::span<const train::RunView> runs);

// Throws Error rather than replace anything but a page.
void write_report(const std::filesystem::path& path, const std::string& page);

}  // namespace propane::tools
