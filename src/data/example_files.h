// Files of rows, read as examples for a model.
#pragma once

#include <functional>
#include <limits>
#include <set>

#include "base/notice.h"
#include "data/data_files.h"
#include "data/example.h"

namespace propane::data {

// Limits an example's inputs. Documents have no limit, as they go on in further windows.
struct LengthLimit {
  int64_t inputs = std::numeric_limits<int64_t>::max();
  bool cuts = false;  // A longer example is cut if the user chose the limit, and else refused.
  std::string_view name = "a length of";  // A notice calls the limit this.
};

struct ExampleCounts {
  int64_t rows = 0;
  int64_t cut = 0;
  std::set<Row::Kind> kinds;
  std::optional<std::string> system;  // Every row begins with this system message.
  text::Chat first_request;
  // It covers the records, however they were spelled. Their tokens may hold today's date.
  uint64_t checksum = 0;
};

// Calls visit(line, example) for each row in order, and tells of those that were cut or have no
// target. Throws Error, with the file and the line.
ExampleCounts read_examples(const Paths& files, const ExampleMaker& maker, LengthLimit limit,
                            const Notify& notify,
                            const std::function<void(int64_t, Example&)>& visit);

bool has_target(const Example& example);

}  // namespace propane::data
