#include "data/table.h"

#include <csv.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "base/error.h"
#include "base/json.h"

namespace propane::data {
namespace {

using jinja::Value;
using Cells = std::vector<std::string>;

constexpr int kMostLinesAboveHeader = 20;
constexpr size_t kLongestHeader = 1 << 16;
constexpr char kNone = '\xFF';  // No UTF-8 text holds this byte.

struct Dialect {
  char delimiter = ',';
  char quote = '"';
  bool trims = false;  // People who type a table put a space after each delimiter.
};

// Calls visit(line, cells) for each row, counting from `line`. Returns the line of the first row
// whose quotes are wrong, if there is one.
template <class Visit>
std::optional<int64_t> split_rows(std::string_view text, int64_t line, const Dialect& dialect,
                                  const Visit& visit) {
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, dialect.delimiter);
  csv_set_quote(&parser, dialect.quote);
  if (!dialect.trims) csv_set_space_func(&parser, [](unsigned char) { return 0; });
  struct Open {
    Cells cells;
    bool is_whole = false;
  } row;
  const auto on_cell = [](void* bytes, size_t size, void* open) {
    static_cast<Open*>(open)->cells.emplace_back(std::string_view(static_cast<char*>(bytes), size));
  };
  const auto on_row = [](int /*end*/, void* open) { static_cast<Open*>(open)->is_whole = true; };
  // The text goes in a line at a time, so that each row's line is known.
  for (int64_t first_line = line; !text.empty(); ++line) {
    const size_t size = std::min(text.find('\n'), text.size() - 1) + 1;
    csv_set_blk_size(&parser, csv_get_buffer_size(&parser) + size);
    if (csv_parse(&parser, text.data(), size, on_cell, on_row, &row) < size) return first_line;
    text.remove_prefix(size);
    if (text.empty() && csv_fini(&parser, on_cell, on_row, &row) != 0) return first_line;
    if (row.is_whole) visit(std::exchange(first_line, line + 1), std::exchange(row, {}).cells);
  }
  return std::nullopt;
}

struct Header {
  int64_t line = 0;
  size_t offset = 0;
  Dialect dialect;
  Cells names;
};

// The header is the first line that names a form of row, under one of the usual delimiters. Titles
// and notes may stand above it.
std::optional<Header> find_header(std::string_view text, Purpose purpose) {
  size_t offset = 0;
  for (int64_t line = 1; line <= kMostLinesAboveHeader + 1 && offset < text.size(); ++line) {
    const std::string_view start = text.substr(offset, kLongestHeader);
    const std::string_view candidate = start.substr(0, start.find('\n'));
    for (const char delimiter : {kNone, '\t', ';', ',', '|'}) {
      Header header{line, offset, {.delimiter = delimiter, .trims = true}};
      split_rows(candidate, line, header.dialect,
                 [&](int64_t /*line*/, Cells cells) { header.names = std::move(cells); });
      if (!names_a_form(header.names, purpose)) continue;
      header.dialect.trims = candidate.find(std::string{delimiter, ' '}) != std::string_view::npos;
      return header;
    }
    offset += candidate.size() + 1;
  }
  return std::nullopt;
}

bool is_blank(const std::string& cell) { return jinja::strip_left(cell).empty(); }

}  // namespace

bool starts_as_table(std::string_view text) {
  const std::optional<Header> header = find_header(text, Purpose::kTraining);
  if (!header) return false;
  // A line of prose such as "text, of course" names a form too, by that one word.
  Cells names = header->names;
  std::erase_if(names, [](const std::string& name) { return names_a_form({name}); });
  return names_a_form(names);
}

void read_table(std::string_view text, const std::string& source, const RecordSink& sink,
                Purpose purpose) {
  std::optional<Header> header = find_header(text, purpose);
  if (!header) {
    throw Error("{}: starts with {:.200}, and has no header with {}; add or rename the columns",
                source, to_json(text.substr(0, std::min<size_t>(text.find('\n'), 200))),
                forms_of(purpose));
  }
  const Cells& names = header->names;
  Dialect& dialect = header->dialect;
  text.remove_prefix(header->offset);
  // Tab-separated files, and files of one column, often have no quoting at all.
  if ((dialect.delimiter == '\t' || dialect.delimiter == kNone) && !text.starts_with('"') &&
      split_rows(text, 1, dialect, [](int64_t /*line*/, const Cells& /*cells*/) {})) {
    dialect.quote = kNone;
  }
  Cells header_cells;
  const auto bad_line = split_rows(text, header->line, dialect, [&](int64_t line, Cells cells) {
    if (line == header->line) header_cells = cells;
    if (cells == header_cells) return;  // Files that were joined repeat their header.
    Value::Fields fields;
    for (size_t i = 0; i < cells.size(); ++i) {
      if (is_blank(cells[i])) continue;
      if (i >= names.size()) {
        throw Error(
            "{}:{}: has {} cells, and the header has {}; put quotes around a cell that holds {}",
            source, line, cells.size(), names.size(), to_json(std::string{dialect.delimiter}));
      }
      if (cells[i].size() > jinja::kMaxValueBytes) {
        throw Error("{}:{}: is a row of more than 256 MiB; split or remove it", source, line);
      }
      fields.emplace_back(names[i], Value::string(std::move(cells[i])));
    }
    if (!fields.empty()) sink(line, Value::dict(std::move(fields)));
  });
  if (bad_line) {
    throw Error(
        "{}:{}: has a quote that is not closed, or is out of place; put quotes around the whole "
        "cell, and double those inside it",
        source, *bad_line);
  }
}

}  // namespace propane::data
