#include "data/example_files.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "base/checksum.h"
#include "base/parallel.h"
#include "base/refusal.h"
#include "data/messages.h"
#include "data/records.h"

namespace propane::data {
namespace {

constexpr size_t kRowsAtOnce = 1024;
constexpr size_t kBytesAtOnce = 1 << 24;

struct PendingRow {
  int64_t line = 0;
  jinja::Value record;
  Example example;
  uint64_t checksum = 0;
  std::exception_ptr failure;
};

// Rows after one that has failed are left undone, since each may fail as slowly.
void make_examples(std::vector<PendingRow>& rows, const ExampleMaker& maker) {
  std::atomic<int64_t> failed_at = std::ssize(rows);
  parallel_for(std::ssize(rows), 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end && i < failed_at; ++i) {
      try {
        rows[i].example = maker.make(rows[i].record);
        rows[i].checksum = Checksum().add(rows[i].record.json()).value();
      } catch (...) {
        rows[i].failure = std::current_exception();
        failed_at = i;
      }
    }
  });
}

// Calls visit(row) for each row of `file` in order, having made their examples on all cores.
template <class Visit>
void for_each_row(const std::filesystem::path& file, const ExampleMaker& maker,
                  const Visit& visit) {
  std::vector<PendingRow> rows;
  size_t bytes = 0;
  const auto flush = [&] {
    make_examples(rows, maker);
    for (PendingRow& row : rows) {
      try {
        if (row.failure) std::rethrow_exception(row.failure);
        visit(row);
      } catch (const Error& error) {
        rethrow_as(error, fmt::format("{}:{}: {}", file.string(), row.line, error.what()));
      }
    }
    rows.clear();
    bytes = 0;
  };
  read_records(file, [&](int64_t line, jinja::Value record) {
    bytes += record.bytes();
    rows.push_back({line, std::move(record)});
    if (rows.size() == kRowsAtOnce || bytes >= kBytesAtOnce) flush();
  });
  flush();
}

std::optional<std::string> system_of(const text::Chat& chat) {
  if (chat.messages.empty() || chat.messages[0].field("role").text() != "system")
    return std::nullopt;
  const jinja::Value content = chat.messages[0].field("content");
  return content.is_null() ? "" : read_content(content, "messages[0].content");
}

// Counts the rows of one file that were treated alike.
struct Tally {
  int64_t count = 0;
  int64_t first_line = 0;

  void add(int64_t line) {
    if (count++ == 0) first_line = line;
  }
};

}  // namespace

bool has_target(const Example& example) {
  return std::find(example.is_target.begin(), example.is_target.end(), true) !=
         example.is_target.end();
}

ExampleCounts read_examples(const Paths& files, const ExampleMaker& maker, LengthLimit limit,
                            const Notify& notify,
                            const std::function<void(int64_t, Example&)>& visit) {
  ExampleCounts counts;
  for (const std::filesystem::path& file : files) {
    Tally all, cut, idle;
    int64_t longest = 0;
    for_each_row(file, maker, [&](PendingRow& row) {
      Example& example = row.example;
      const int64_t inputs = std::ssize(example.ids) - 1;
      if (inputs > limit.inputs && (!example.goes_on || maker.options().as_version1)) {
        if (!limit.cuts) {
          throw Refusal(
              fmt::format("has {} tokens, more than the model's limit of {}", inputs, limit.inputs),
              {advise("shorten or remove this row"),
               advise("give", Setting::kSequenceLength, "to cut every longer row")});
        }
        cut.add(row.line);
        longest = std::max(longest, inputs);
        example.ids.resize(limit.inputs + 1);
        example.is_target.resize(limit.inputs + 1);
      }
      if (!has_target(example)) idle.add(row.line);
      all.add(row.line);
      const std::optional<std::string> system = system_of(example.request);
      counts.system = counts.kinds.empty() || system == counts.system ? system : std::nullopt;
      if (counts.first_request.messages.empty()) counts.first_request = example.request;
      counts.kinds.insert(example.kind);
      counts.checksum =
          Checksum(counts.checksum).add(std::as_bytes(std::span(&row.checksum, 1))).value();
      visit(row.line, example);
    });
    if (all.count == 0) throw Error("{}: has no rows; give some data", file.string());
    counts.rows += all.count;
    counts.cut += cut.count;
    if (cut.count > 0) {
      notify(fmt::format(
          "{}: {} of {} rows are cut at {} {}, the first on line {}; the longest needs {}",
          file.string(), cut.count, all.count, limit.name, limit.inputs, cut.first_line, longest));
    }
    if (idle.count > 0) {
      notify(fmt::format("{}: {} of {} rows have no target and are left out, the first on line {}",
                         file.string(), idle.count, all.count, idle.first_line));
    }
  }
  return counts;
}

}  // namespace propane::data
