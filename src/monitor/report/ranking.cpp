#include "monitor/report/ranking.h"

#include <algorithm>
#include <set>
#include <string>

namespace propane::monitor {
namespace {

// Without a fingerprint, the flag that chose the tokenizer stands for it. It is empty if unknown.
std::string tokenizer_of(const train::RunInfo& info) {
  if (!info.tokenizer.empty()) return info.tokenizer;
  const auto flag = info.settings.find("tokenizer");
  return flag != info.settings.end() ? flag->second : info.model;
}

Ranking::Unit common_unit(std::span<const RunView> runs) {
  std::multiset<std::string> tokenizers;
  bool all_have_bytes = true;
  for (const RunView& run : runs) {
    if (run.history.val_loss.empty()) continue;
    tokenizers.insert(tokenizer_of(run.info));
    all_have_bytes = all_have_bytes && run.bits_per_byte(1).has_value();
  }
  if (tokenizers.size() < 2 ||
      (!tokenizers.contains("") && *tokenizers.begin() == *tokenizers.rbegin())) {
    return Ranking::Unit::kLoss;
  }
  return all_have_bytes ? Ranking::Unit::kBitsPerByte : Ranking::Unit::kNone;
}

}  // namespace

bool Ranking::is_best(size_t run) const {
  const auto& score = scores[run];
  return score && std::ranges::count(scores, std::optional<double>()) + 1 < std::ssize(scores) &&
         std::ranges::none_of(scores, [&](const auto& other) { return other && other < score; });
}

Ranking rank_runs(std::span<const RunView> runs) {
  Ranking ranking{.unit = common_unit(runs)};
  for (const RunView& run : runs) {
    std::optional<double>& score = ranking.scores.emplace_back();
    if (run.history.val_loss.empty() || ranking.unit == Ranking::Unit::kNone) continue;
    const double loss = run.history.val_loss.lowest().value;
    score = ranking.unit == Ranking::Unit::kLoss ? loss : run.bits_per_byte(loss);
  }
  return ranking;
}

}  // namespace propane::monitor
