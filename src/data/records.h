// The records of a file of rows: JSON Lines, a JSON array, or a table such as CSV.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "data/row.h"

namespace propane::data {

// Gets the line on which a record starts, and an object with its fields in the file's order.
using RecordSink = std::function<void(int64_t, jinja::Value)>;

// Tells whether a text opens as a JSON object does, or as an array of them.
bool starts_as_json(std::string_view text);

// Throws Error, with the file and the line.
void read_records(const std::filesystem::path& path, const RecordSink& sink,
                  Purpose purpose = Purpose::kTraining);

// Parses JSON that a field holds as a string. Gives an undefined value if it is not valid.
jinja::Value parse_embedded_json(std::string_view text);

}  // namespace propane::data
