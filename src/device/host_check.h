// The one check of a device against the host: the same weights and tokens run on the host, and
// each result must lie within a distance of the host's.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace propane::device {

struct Verdict {
  enum Kind {
    kPassed,
    kWrong,
    kInconclusive,  // A value left the range of one side, which may be the model's doing.
    kFailed,        // The engine failed as it ran, and may not fail again.
  };
  Kind kind = kPassed;
  std::string cause;
  // The largest errors that were found, in the units of Tolerance.
  double loss_error = 0;
  double relative_error = 0;

  [[nodiscard]] bool passed() const { return kind == kPassed; }
};

struct Tolerance {
  double loss = 0;  // It bounds the root mean square of the tokens' errors, in nats.
  // It bounds the relative error of each gradient, each layer's cache, and the logits.
  double relative = 0;
  // A trained model's gains, biases and LoRA's A can have gradients that nearly vanish, so by
  // default they are left out. Or all may be taken together, as one vector.
  enum Gradients { kMatrices, kEach, kTogether } gradients = kMatrices;
};

// Rows of tokens, and a target for each.
struct Sample {
  std::vector<int32_t> tokens, targets;
  int64_t seq = 0;

  static Sample random(int64_t words, int64_t rows, int64_t seq);
  [[nodiscard]] runtime::Batch batch() const { return {tokens, targets}; }
};

// It keeps next to no memory, so make it before what it is to judge.
class HostCheck {
 public:
  // This checks a session that meets this request, whose rows may be longer than the sample's.
  HostCheck(runtime::WeightStore& weights, const compiler::Request& request, Sample sample,
            Tolerance tolerance);
  // This checks an executable against the host's `decisions` for the same request, in the cache's
  // slots from `places` on, which are one for each row.
  HostCheck(runtime::WeightStore& weights, const compiler::Decisions& decisions,
            runtime::KvCache& cache, std::vector<runtime::Place> places, Tolerance tolerance);

  [[nodiscard]] Verdict judge(runtime::Session& session) const;
  [[nodiscard]] Verdict judge(runtime::Executable& executable) const;
  // Judges anything else that fills the cache. It returns false if a value left its range.
  using FillCache = std::function<bool(const runtime::Feed&)>;
  [[nodiscard]] Verdict judge(const FillCache& fill) const;

  [[nodiscard]] const Sample& sample() const { return sample_; }
  [[nodiscard]] const std::vector<float>& losses() const { return want_.losses; }

 private:
  struct Results {
    std::vector<float> losses;
    std::vector<std::pair<std::string, std::vector<float>>> others;
    Verdict verdict;  // It has not passed if some are missing.
  };

  [[nodiscard]] Results observe(runtime::Session& session) const;
  [[nodiscard]] Results observe(runtime::Executable& executable) const;
  [[nodiscard]] Results observe(const FillCache& fill) const;
  template <class Device>
  [[nodiscard]] Verdict compare(Device& device) const;

  Sample sample_;
  Tolerance tolerance_;
  runtime::KvCache* cache_ = nullptr;
  std::vector<runtime::Place> places_;
  std::vector<graph::Parameter> gradients_;  // The parameters whose gradients are compared.
  Results want_;
};

}  // namespace propane::device
