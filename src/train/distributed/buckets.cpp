#include "train/distributed/buckets.h"

#include <algorithm>
#include <variant>

namespace propane::train {
namespace {

// Enough for most of the sum to overlap the pass, and each large enough to hide a link's latency.
constexpr int64_t kBucketsWanted = 16;
constexpr int64_t kSmallestBucket = 1 << 10;
constexpr int64_t kLargestBucket = 1 << 22;

}  // namespace

std::vector<Bucket> plan_buckets(const compiler::Schedule& schedule, int64_t elements) {
  const int64_t size =
      std::clamp(ceil_div(elements, kBucketsWanted), kSmallestBucket, kLargestBucket);
  std::vector<Bucket> buckets;
  for (int64_t begin = 0; begin < elements; begin += size) {
    buckets.push_back({begin, std::min(begin + size, elements)});
  }
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    const auto touch = [&](const compiler::View& view, bool from_engine) {
      if (view.space != compiler::Space::kGradients) return;
      const int64_t end = view.offset + (view.rows - 1) * view.stride + view.cols;
      for (int64_t index = view.offset / size; index * size < end; ++index) {
        Bucket& bucket = buckets[index];
        bucket.final_after = i + 1;
        if (!from_engine) continue;
        bucket.from_engine.emplace(std::max(view.offset, bucket.begin), std::min(end, bucket.end));
      }
    };
    if (const auto* call = std::get_if<compiler::HostCall>(&schedule.steps[i])) {
      for (const compiler::View& view : call->in) touch(view, false);
      for (const compiler::View& view : call->out) touch(view, false);
    } else if (const auto* copy = std::get_if<compiler::Copy>(&schedule.steps[i])) {
      touch(copy->from, false);
      touch(copy->to, true);
    }
  }
  return buckets;
}

}  // namespace propane::train
