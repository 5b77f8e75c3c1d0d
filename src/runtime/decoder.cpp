#include "runtime/decoder.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/compile.h"
#include "runtime/executor.h"

namespace propane::runtime {
namespace {

// Enough tokens for a GEMM to pay, when reading a prompt.
constexpr int64_t kChunk = 32;

// The model compiled for a fixed number of tokens.
struct Stride {
  Stride(const graph::Model& model, const TensorSet& weights, int64_t tokens, KvCache& cache)
      : schedule(compiler::compile(model, {.goal = compiler::Goal::kLogits, .seq = tokens})),
        workspace(schedule, weights.all(), nullptr),
        executor(schedule, workspace, nullptr, &cache) {}

  compiler::Schedule schedule;
  Workspace workspace;
  Executor executor;
};

}  // namespace

struct Decoder::State {
  State(const graph::Model& model, const TensorSet& weights, int64_t capacity)
      : cache{capacity}, single(model, weights, 1, cache), chunk(model, weights, kChunk, cache) {}

  KvCache cache;
  Stride single, chunk;
  int64_t position = 0;
};

Decoder::Decoder(const graph::Model& model, const TensorSet& weights, int64_t capacity)
    : state_(std::make_unique<State>(model, weights, capacity)) {}

Decoder::~Decoder() = default;

std::span<const float> Decoder::feed(std::span<const int32_t> tokens) {
  State& s = *state_;
  PROPANE_CHECK(!tokens.empty() && s.position + std::ssize(tokens) <= s.cache.capacity,
                "{} tokens after {}, in a cache of {}", tokens.size(), s.position,
                s.cache.capacity);
  kernels::Matrix logits;
  while (!tokens.empty()) {
    Stride& stride = std::ssize(tokens) >= kChunk ? s.chunk : s.single;
    const int64_t count = stride.schedule.pass.seq;
    std::ranges::copy(tokens.first(count), stride.workspace.token_ids().begin());
    stride.executor.run(stride.schedule.steps.size(), {.position = s.position});
    logits = stride.workspace.resolve(stride.schedule.result);
    s.position += count;
    tokens = tokens.subspan(count);
  }
  return {static_cast<const float*>(logits.at(logits.rows - 1)), static_cast<size_t>(logits.cols)};
}

int64_t Decoder::position() const { return state_->position; }

void Decoder::reset() { state_->position = 0; }

}  // namespace propane::runtime
