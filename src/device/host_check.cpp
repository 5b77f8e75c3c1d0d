#include "device/host_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/rng.h"
#include "device/planner.h"

namespace propane::device {
namespace {

using compiler::Goal;
using graph::Role;

// A result that nearly cancels is mostly rounding, so it is measured against at least this share of
// the median result's length.
constexpr double kLeastLength = 1e-3;
// So many tokens go before the sample in the cache, so that reading the cache is tried too.
constexpr int64_t kLead = 5;

// A count sketch (Charikar et al., 2002). It keeps lengths and distances to about 1%.
std::vector<float> sketch(std::span<const float> values, double factor) {
  constexpr uint64_t kBuckets = 4093, kOdd = 0x9E3779B97F4A7C15;
  std::vector<float> sums(std::min<uint64_t>(kBuckets, values.size()));
  for (uint64_t i = 0; i < values.size(); ++i) {
    const uint64_t mixed = i * kOdd;
    sums[i % kBuckets] += ((mixed ^ (mixed >> 32)) * kOdd) >> 63 == 0 ? values[i] : -values[i];
  }
  for (float& sum : sums) sum = static_cast<float>(sum * factor);
  return sums;
}

// An empty `b` stands for zeros.
double distance(std::span<const float> a, std::span<const float> b = {}) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - (b.empty() ? 0 : b[i]), 2);
  return std::sqrt(sum);
}

}  // namespace

Sample Sample::random(int64_t words, int64_t rows, int64_t seq) {
  Sample sample{.seq = seq};
  Rng rng(1);
  for (int64_t i = 0; i < rows * seq; ++i) {
    sample.tokens.push_back(static_cast<int32_t>(rng.below(words)));
    sample.targets.push_back(static_cast<int32_t>(rng.below(words)));
  }
  return sample;
}

HostCheck::HostCheck(runtime::WeightStore& weights, const compiler::Request& request, Sample sample,
                     Tolerance tolerance)
    : sample_(std::move(sample)), tolerance_(tolerance) {
  const graph::Model& model = weights.model();
  // Without scaling, the engine's gradients are expected to vanish.
  if (request.goal == Goal::kGradients && request.scaling) {
    std::ranges::copy_if(
        model.parameters(), std::back_inserter(gradients_), [&](const graph::Parameter& p) {
          return tolerance.gradients == Tolerance::kEach ||
                 (p.decays() && p.role != Role::kAdapterA && p.role != Role::kTokenDeltas);
        });
    if (tolerance.gradients == Tolerance::kTogether)
      gradients_ = {{"the model", {total_elements(model.parameters())}}};
  }
  const compiler::Request plain{.goal = gradients_.empty() ? Goal::kLoss : Goal::kGradients,
                                .seq = sample_.seq,
                                .recompute = request.recompute,
                                .frozen_dtype = weights.frozen().dtype};
  runtime::Session host(compile(model, decide(model, plain, {})), weights);
  want_ = observe(host);
}

HostCheck::HostCheck(runtime::WeightStore& weights, const compiler::Decisions& decisions,
                     runtime::KvCache& cache, std::vector<runtime::Place> places,
                     Tolerance tolerance)
    : tolerance_(tolerance), cache_(&cache), places_(std::move(places)) {
  const graph::Model& model = weights.model();
  runtime::Executable host(compile(model, decisions), weights, nullptr, &cache);
  const int64_t rows = std::ssize(places_), seq = decisions.micro_batch.seq;
  const int64_t room =
      cache.capacity() - std::ranges::max(places_, {}, &runtime::Place::position).position;
  const int64_t lead = std::min(kLead, room - 1);
  const std::vector<int32_t> ids = Sample::random(model.vocabulary(), rows, lead).targets;
  for (int64_t done = 0; done < lead; done += seq) {
    const int64_t count = std::min(seq, lead - done);
    static_cast<void>(host.run({.tokens = std::span(ids).subspan(rows * done, rows * count),
                                .seq = count,
                                .places = places_}));
    for (runtime::Place& place : places_) place.position += count;
  }
  sample_ = Sample::random(model.vocabulary(), rows, std::min(seq, room - lead));
  want_ = observe(host);
}

HostCheck::Results HostCheck::observe(runtime::Session& session) const {
  const int64_t seq = session.schedule().decisions.request.seq,
                rows = std::ssize(sample_.tokens) / sample_.seq;
  std::vector<int32_t> tokens(rows * seq), targets(rows * seq, graph::kNoTarget);
  std::vector<float> losses(rows * seq);
  for (int64_t i = 0; i < rows * seq; ++i) {
    const int64_t from = i / seq * sample_.seq + i % seq % sample_.seq;  // A longer row repeats.
    tokens[i] = sample_.tokens[from];
    if (i % seq < sample_.seq) targets[i] = sample_.targets[from];
  }
  Results results;
  if (gradients_.empty()) {
    session.evaluate({tokens, targets, losses});
  } else {
    results.verdict = {Verdict::kInconclusive, "its gradients overflow at every loss scale"};
  }
  for (int shift = 0; !results.verdict.passed() && shift <= 24; shift += 2) {
    session.begin_step(std::ldexp(session.initial_loss_scale(), -shift));
    session.accumulate({tokens, targets, losses});
    if (session.finish_step().overflowed()) continue;
    results.verdict = {};
    for (const graph::Parameter& p : gradients_) {
      results.others.emplace_back("the gradient of " + p.name + " is",
                                  sketch(session.gradients().subspan(p.offset, p.shape.elements()),
                                         session.gradient_factor()));
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(&losses[row * seq], sample_.seq, std::back_inserter(results.losses));
  }
  return results;
}

HostCheck::Results HostCheck::observe(const FillCache& fill) const {
  // The host's own results would pass for those of a device that wrote nothing.
  for (const runtime::Place place : places_) cache_->clear(place, sample_.seq);
  if (!fill({.tokens = sample_.tokens,
             .seq = sample_.seq,
             .padding = sample_.tokens.back(),
             .places = places_})) {
    return {.verdict = {Verdict::kInconclusive,
                        "the model's activations are too large for the engine's fp16"}};
  }
  Results results;
  for (const runtime::Place place : places_) {
    for (int layer = 0; layer < cache_->layers(); ++layer) {
      std::vector<float> added(sample_.seq * cache_->shape(layer).elements() / cache_->capacity());
      cache_->read(layer, place, kernels::Matrix::of(added, sample_.seq));
      results.others.emplace_back(fmt::format("the keys and values of layer {} are", layer),
                                  std::move(added));
    }
  }
  return results;
}

HostCheck::Results HostCheck::observe(runtime::Executable& executable) const {
  Results results = observe([&](const runtime::Feed& feed) { return executable.run(feed); });
  if (!results.verdict.passed() || executable.result().empty()) return results;
  for (int64_t row = 0; row < std::ssize(places_); ++row) {
    const std::span<const float> given = executable.logits(row);
    std::vector<float> logits(given.begin(), given.end());
    // A shift of them all changes nothing, and GPT-2's is many times their spread.
    const double mean =
        std::accumulate(logits.begin(), logits.end(), 0.0) / static_cast<double>(logits.size());
    for (float& logit : logits) logit -= static_cast<float>(mean);
    results.others.emplace_back("the logits are", std::move(logits));
  }
  return results;
}

template <class Device>
Verdict HostCheck::compare(Device& device) const {
  std::vector<double> lengths;
  lengths.reserve(want_.others.size());
  for (const auto& [name, values] : want_.others) lengths.push_back(distance(values));
  if (!std::isfinite(std::reduce(lengths.begin(), lengths.end(), distance(want_.losses)))) {
    return {Verdict::kInconclusive, "the host's own results are not finite"};
  }
  Results got;
  try {
    got = observe(device);
  } catch (const Refusal&) {
    return {Verdict::kWrong, "its activations are too large"};
  } catch (const DeviceError& error) {
    return {Verdict::kFailed, error.what()};
  }

  Verdict verdict = got.verdict;
  if (!got.losses.empty()) {
    verdict.loss_error =
        distance(got.losses, want_.losses) /
        std::sqrt(static_cast<double>(std::ssize(got.losses) -
                                      std::ranges::count(sample_.targets, graph::kNoTarget)));
  }
  std::erase(lengths, 0.0);
  std::ranges::sort(lengths);
  const double least = lengths.empty() ? 1 : kLeastLength * lengths[lengths.size() / 2];
  std::string_view worst;
  for (size_t i = 0; i < got.others.size(); ++i) {
    const auto& [name, want] = want_.others[i];
    const double error = distance(got.others[i].second, want) / std::max(distance(want), least);
    if (error <= verdict.relative_error || std::isnan(verdict.relative_error)) continue;
    verdict.relative_error = error;
    worst = name;
  }
  // These comparisons are written so that NaN fails them.
  if (!(verdict.loss_error <= tolerance_.loss)) {
    verdict.cause = fmt::format("its losses are wrong by {:.2g}", verdict.loss_error);
  } else if (!(verdict.relative_error <= tolerance_.relative)) {
    verdict.cause = fmt::format("{} wrong by {:.0f}%", worst, 100 * verdict.relative_error);
  } else {
    return verdict;
  }
  verdict.kind = Verdict::kWrong;
  return verdict;
}

Verdict HostCheck::judge(runtime::Session& session) const { return compare(session); }
Verdict HostCheck::judge(runtime::Executable& executable) const { return compare(executable); }
Verdict HostCheck::judge(const FillCache& fill) const { return compare(fill); }

}  // namespace propane::device
