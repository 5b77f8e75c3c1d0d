// One HTML page that compares runs. It has no script, and loads nothing.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "monitor/run_reader.h"

namespace propane::monitor {

inline constexpr const char* kDefaultReport = "report.html";

// Each is named by as few of its path's last parts as tell it from the others. Throws Error for a
// folder that holds no run.
std::vector<RunView> read_runs(std::span<const std::string> folders);

// The page holds no absolute path.
std::string make_report(std::span<const RunView> given);

// Use this if the user names no page. Throws Error if another program's page has that name.
std::filesystem::path default_report_path();

// Throws Error rather than replace anything but a page.
void write_report(const std::filesystem::path& path, const std::string& page);

}  // namespace propane::monitor
