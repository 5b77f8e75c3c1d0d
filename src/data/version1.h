// How the first release read data. A run that it stored goes on by these rules, and so gives the
// losses that it would have given. No other run uses them.
#pragma once

#include "data/data_files.h"
#include "data/row.h"

namespace propane::data::version1 {

DataFiles find_data_files(const std::filesystem::path& path);
// Marks the last `held` of `count` rows.
std::vector<bool> hold_out(int64_t count, int64_t held);
// The record must be one that the first release accepted.
Row read_row(const jinja::Value& record);

}  // namespace propane::data::version1
