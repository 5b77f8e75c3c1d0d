#include "gpu/prefill.h"

#include <cstdlib>
#include <cstring>
#include <deque>
#include <limits>

#include "base/module.h"
#include "base/parallel.h"
#include "base/refusal.h"
#include "compiler/passes/passes.h"
#include "kernels/convert.h"

namespace propane::gpu {
namespace {

using kernels::Matrix;

Refusal refuse(const std::string& cause, std::vector<Remedy> ways = {}) {
  ways.push_back({Setting::kPrefillDevice, "cpu"});
  return {cause, ways, Remedy{Setting::kPrefillDevice, "gpu"}};
}

const Module& load_ggml() {
  const std::filesystem::path path = find_module("propane-gpu.so", "PROPANE_GPU_MODULE");
  if (!exists(path)) {
    throw refuse(fmt::format("this propane was built without ggml (there is no {})", path.string()),
                 {advise("install ggml and build it again")});
  }
  try {
    const auto& module = *static_cast<const Module*>(load_module(path, kSymbol, false));
    if (std::strcmp(module.op.name(), typeid(graph::Op).name()) == 0) return module;
    throw Error("{} belongs to another version of propane", path.string());
  } catch (const Error& error) {
    throw refuse(fmt::format("ggml cannot be loaded ({})", error.what()),
                 {advise("install ggml and build propane again")});
  }
}

// The host's graph for prefill, and for a cache of any length.
graph::Graph fill_caches(const graph::Model& model) {
  constexpr int64_t kSlots = std::numeric_limits<int32_t>::max();
  const compiler::Decisions decisions{
      .request = {.goal = compiler::Goal::kCache, .cache_capacity = kSlots}, .cache_slots = kSlots};
  compiler::Unit unit{model, decisions, model.inlined()};
  compiler::use_caches(unit);
  compiler::drop_dead_nodes(unit);
  return std::move(unit.graph);
}

ReadRows reader_of(const runtime::WeightStore& weights) {
  return [&weights](const graph::Parameter& p, int64_t first_row, const Matrix& rows) {
    weights.scan(p.frozen, p.offset + first_row * rows.cols, rows.rows, rows.cols,
                 [&](int64_t row, std::span<float> values) {
                   const Matrix from = Matrix::of(values, std::ssize(values) / rows.cols);
                   kernels::convert(from, rows.row_range(row, from.rows));
                 });
  };
}

}  // namespace

std::unique_ptr<Device> open_device() {
  const Module& module = load_ggml();
  const char* name = std::getenv("PROPANE_GPU_DEVICE");
  try {
    return module.open(name != nullptr ? name : "", thread_count());
  } catch (const std::runtime_error& error) {
    throw refuse(error.what(), {advise("name one of its devices in $PROPANE_GPU_DEVICE")});
  }
}

Prefill::Prefill(const runtime::WeightStore& weights, std::string family)
    : weights_(weights), family_(std::move(family)), graph_(fill_caches(weights.model())) {}

uint64_t Prefill::memory_need(int64_t capacity, int sequences) const {
  const int64_t slots = capacity * sequences;
  std::vector<Matrix> caches;
  caches.reserve(graph_.caches.size());
  for (const Shape& shape : graph_.caches)
    caches.push_back({nullptr, DType::kF16, shape[0] * slots, shape.cols(), shape.cols()});
  const std::vector<int32_t> tokens(std::min(kMostTokens, capacity));
  const Fit fit = device_->fit(graph_, {tokens, capacity - std::ssize(tokens), 0, slots, caches});
  if (!fit.unsupported) return fit.memory_bytes;
  throw refuse(fmt::format("ggml's {} cannot run the op {} of this {} model", device_->name(),
                           *fit.unsupported, family_));
}

// A failed run clears its slots, since the engine reads free ones too and no mask hides a NaN.
bool Prefill::run(std::span<const int32_t> tokens, runtime::KvCache& cache, runtime::Place place) {
  PROPANE_CHECK(!tokens.empty() && place.position + std::ssize(tokens) <= cache.capacity(),
                "{} tokens after {}, of {}", tokens.size(), place.position, cache.capacity());
  try {
    if (compute(tokens, cache, place)) return true;
  } catch (const Error&) {
    throw;  // A weight could not be read, and nothing was written.
  } catch (const std::runtime_error& error) {
    cache.clear(place, std::ssize(tokens));
    throw DeviceError("ggml's {}: {}", device_->name(), error.what());
  }
  cache.clear(place, std::ssize(tokens));
  return false;
}

bool Prefill::compute(std::span<const int32_t> tokens, runtime::KvCache& cache,
                      runtime::Place place) {
  if (!program_) program_ = device_->load(graph_, reader_of(weights_));
  std::deque<runtime::KvCache::Layer> locked;
  std::vector<Matrix> layers(cache.layers());
  for (int i = 0; i < cache.layers(); ++i)
    layers[i] = locked.emplace_back(cache, i, engine::Access::kWrite).matrix();
  const int64_t each = cache.capacity();
  return program_->run(
      {tokens, place.position, place.sequence * each, cache.sequences() * each, layers});
}

}  // namespace propane::gpu
