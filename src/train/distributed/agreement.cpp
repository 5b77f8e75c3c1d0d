#include "train/distributed/agreement.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <vector>

#include "base/checksum.h"
#include "base/error.h"
#include "base/json.h"

namespace propane::train {

void require_same(Ranks& ranks, const JsonValue& facts) {
  const std::vector<std::string> texts = ranks.gather_text(json_line(facts));
  const auto parse = [&](int rank) {
    return Json::parse(texts[rank], fmt::format("rank {}", rank), "run one propane on all ranks");
  };
  for (int rank = 1; rank < ranks.size(); ++rank) {
    if (texts[rank] == texts[0]) continue;
    const Json ours = parse(0), theirs = parse(rank);
    std::set<std::string> keys;
    for (const Json& side : {ours, theirs}) {
      for (const std::string& key : side.keys()) keys.insert(key);
    }
    std::vector<std::string> found;
    for (const std::string& key : keys) {
      if (ours[key].dump() == theirs[key].dump()) continue;
      found.push_back(fmt::format("{} is {} there and {} on rank 0", key, theirs[key].dump(),
                                  ours[key].dump()));
    }
    if (found.empty()) continue;
    throw Error("rank {} has another run: {}; give every rank the same flags and files", rank,
                fmt::join(found, ", "));
  }
}

std::string fingerprint_windows(const data::Windows& windows) {
  std::vector<int32_t> row(2 * windows.seq());
  const std::span<int32_t> both(row);
  Checksum checksum;
  for (int64_t i = 0; i < windows.size(); ++i) {
    windows.read(i, 0, both.first(windows.seq()), both.last(windows.seq()));
    checksum.add(std::as_bytes(both));
  }
  return fmt::format("{} rows, checksum {:016x}", windows.size(), checksum.value());
}

void share_state(Ranks& ranks, State& state) {
  state.progress = ranks.gather(state.progress)[0];
  JsonValue::parse(ranks.gather_text(json_line(state.peaks))[0]).get_to(state.peaks);
  ranks.broadcast(std::as_writable_bytes(state.weights.all()));
  if (state.progress.step == 0) return;  // The moments are still zero.
  ranks.broadcast(std::as_writable_bytes(state.first_moments.all()));
  ranks.broadcast(std::as_writable_bytes(state.second_moments.all()));
}

bool have_same_weights(Ranks& ranks, const State& state) {
  const uint64_t mine = Checksum().add(std::as_bytes(state.weights.all())).value();
  return std::ranges::count(ranks.gather(mine), mine) == ranks.size();
}

}  // namespace propane::train
