#include "runtime/decoder.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/compile.h"
#include "runtime/executor.h"
#include "runtime/updater.h"

namespace propane::runtime {
namespace {

// Enough tokens for a GEMM to pay, when reading a prompt.
constexpr int64_t kChunk = 32;

compiler::Options for_host(compiler::Options options, int64_t tokens) {
  options.goal = compiler::Goal::kLogits;
  options.plan = compiler::Plan::kHost;
  options.block_plans.clear();
  options.rows = 1;
  options.seq = tokens;
  return options;
}

// The model compiled for a fixed number of tokens.
struct Stride {
  Stride(const graph::Model& model, const TensorSet& weights, const compiler::Options& options,
         const ReadFrozen& read_frozen, KvCache& cache)
      : schedule(compiler::compile(model, options)),
        workspace(schedule, weights.all(), nullptr),
        executor(schedule, workspace, nullptr, &cache),
        updater(model.parameters(), schedule, workspace) {
    updater.load_frozen(model.frozen(), read_frozen);
    updater.refresh();
  }

  compiler::Schedule schedule;
  Workspace workspace;
  Executor executor;
  Updater updater;
};

}  // namespace

struct Decoder::State {
  State(const graph::Model& model, const TensorSet& weights, const DecoderOptions& options,
        const ReadFrozen& read_frozen)
      : cache{options.capacity},
        single(model, weights, for_host(options.compiler, 1), read_frozen, cache),
        chunk(model, weights, for_host(options.compiler, kChunk), read_frozen, cache) {}

  KvCache cache;
  Stride single, chunk;
  int64_t position = 0;
};

Decoder::Decoder(const graph::Model& model, const TensorSet& weights, const DecoderOptions& options,
                 ReadFrozen read_frozen)
    : state_(std::make_unique<State>(model, weights, options, std::move(read_frozen))) {
  if (options.sides != Sides{}) throw Error("--device: generation runs only on the CPU so far");
}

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

int64_t Decoder::capacity() const { return state_->cache.capacity; }

Sides Decoder::sides() const { return {}; }

void Decoder::prepare(int64_t /*tokens*/) {}

void Decoder::rewind(int64_t position) {
  PROPANE_CHECK(position >= 0 && position <= state_->position, "rewinding from {} to {}",
                state_->position, position);
  state_->position = position;
}

void Decoder::refresh() {
  state_->single.updater.refresh();
  state_->chunk.updater.refresh();
  reset();
}

}  // namespace propane::runtime
