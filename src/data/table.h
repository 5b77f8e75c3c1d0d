// CSV and TSV, as spreadsheets save them.
#pragma once

#include <string>
#include <string_view>

#include "data/records.h"

namespace propane::data {

// Tells whether one of a text's first lines is a header that names a prompt and a reply.
bool starts_as_table(std::string_view text);

// Gives each row below the header as an object of strings, without its empty cells. Lines must end
// in LF. Throws Error, with the line.
void read_table(std::string_view text, const std::string& source, const RecordSink& sink,
                Purpose purpose);

}  // namespace propane::data
