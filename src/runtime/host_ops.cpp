#include "runtime/host_ops.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/error.h"
#include "compiler/ane/scaling.h"
#include "kernels/attention.h"
#include "kernels/column_loss.h"
#include "kernels/cross_entropy.h"
#include "kernels/dropout.h"
#include "kernels/elementwise.h"
#include "kernels/embedding.h"
#include "kernels/gemm.h"
#include "kernels/int8.h"
#include "kernels/matvec.h"
#include "kernels/norm.h"
#include "kernels/short_conv.h"

namespace propane::runtime {
namespace {

using namespace graph;
using compiler::Space;
using engine::Access;
using kernels::Int8Matrix;
using kernels::Matrix;
using kernels::Write;

// A CPU with bf16 multiplies int16 as fast, so there bf16 operands take that kernel. Elsewhere
// their products stay exact, so that a stored run resumes to the same losses.
bool has_bf16() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

// A host call, with its views resolved.
struct Call {
  const compiler::HostCall& step;
  const Workspace& workspace;
  std::vector<Matrix> in, out;
  int64_t seq;

  // Says how to write the result that is a weight's gradient.
  [[nodiscard]] Write write(const RunState& state) const {
    const auto found = std::ranges::find(step.out, Space::kGradients, &compiler::View::space);
    return found == step.out.end() ? Write::kAssign : state.write_for(*found);
  }
  // Cuts the matrices to the tokens of this run. Returns false if that leaves nothing to do.
  bool fit(const RunState& state) {
    bool has_work = true;
    for (const auto& [views, matrices] : {std::tie(step.in, in), std::tie(step.out, out)}) {
      for (size_t i = 0; i < views.size(); ++i) {
        matrices[i].rows = state.rows_of(views[i]);
        has_work = has_work && matrices[i].rows > 0;
      }
    }
    return has_work;
  }
  [[nodiscard]] const int32_t* positions() const { return workspace.positions().data(); }
  [[nodiscard]] kernels::AttentionInputs attending(const Attention& op) const {
    return {in[0], in[1], in[2], op.head_dim, op.mask.window, positions(), seq};
  }
  void multiply(kernels::GemmOptions options) const {
    options.int16 = step.int16 && (in[0].dtype != DType::kBF16 || has_bf16());
    kernels::gemm(in[0], in[1], out[0], options);
  }
  [[nodiscard]] KvCache& cache() const { return *workspace.cache(); }
  // Calls body(place, row, tokens) for each row that continues a sequence in the cache. `tokens`
  // cuts a matrix to that row's own, without their padding.
  template <class Body>
  void each_sequence(const RunState& state, const Body& body) const {
    const int64_t rows = std::ssize(state.places);
    for (int64_t r = 0; r < rows; ++r) {
      if (state.places[r].sequence == Place::kPadding) continue;
      body(state.places[r], r,
           [&](const Matrix& m) { return m.row_range(r * seq, state.tokens / rows); });
    }
  }
};

int32_t* ids(const Matrix& m) { return static_cast<int32_t*>(m.data); }
float* floats(const Matrix& m, int64_t row = 0) { return static_cast<float*>(m.at(row)); }

// These ops need nothing set up, so each is only what it does in a run.

void run(const Positions& op, const Call& c) {
  for (int64_t r = 0; r < c.out[0].rows; ++r) {
    ids(c.out[0])[r] = static_cast<int32_t>(std::min<int64_t>(c.positions()[r], op.count - 1));
  }
}
void run(const TapGates& op, const Call& c) {
  for (int64_t r = 0; r < c.out[0].rows; ++r) {
    for (int64_t k = 0; k < op.taps; ++k)
      floats(c.out[0], r)[k] = c.positions()[r] + k + 1 >= op.taps ? 1 : 0;
  }
}
void run(const FindIds& op, const Call& c) {
  for (int64_t r = 0; r < c.out[0].rows; ++r) {
    const auto found = std::ranges::find(op.ids, ids(c.in[0])[r]);
    ids(c.out[0])[r] = found == op.ids.end() ? -1 : static_cast<int32_t>(found - op.ids.begin());
  }
}
void run(const Embedding& /*op*/, const Call& c) {
  if (c.in[0].dtype != DType::kInt8Blocks) return kernels::embed(c.in[0], ids(c.in[1]), c.out[0]);
  kernels::embed_int8(Int8Matrix::at(c.in[0]), ids(c.in[1]), c.out[0]);
}
void run(const EmbeddingGrad& /*op*/, const Call& c, const RunState& state) {
  if (c.write(state) == Write::kAssign) kernels::fill_zero(c.out[0]);
  kernels::embed_grad(ids(c.in[0]), c.in[1], c.out[0]);
}
void run(const Gather& /*op*/, const Call& c) { kernels::embed(c.in[0], ids(c.in[1]), c.out[0]); }
void run(const Scatter& /*op*/, const Call& c) {
  kernels::fill_zero(c.out[0]);
  kernels::embed_grad(ids(c.in[1]), c.in[0], c.out[0]);
}
void run(const Linear& /*op*/, const Call& c) {
  if (c.in[1].dtype == DType::kInt8Blocks) {
    kernels::multiply_int8(c.in[0], Int8Matrix::at(c.in[1]), c.out[0]);
  } else if (c.seq == 1) {
    kernels::matvec(c.in[0], c.in[1], c.out[0], c.step.accumulates ? Write::kAdd : Write::kAssign);
  } else {
    c.multiply({.transpose_b = true, .accumulate = c.step.accumulates});
  }
}
void run(const LinearInputGrad& /*op*/, const Call& c) {
  c.multiply({.accumulate = c.step.accumulates});
}
void run(const LinearWeightGrad& /*op*/, const Call& c, const RunState& state) {
  c.multiply({.transpose_a = true, .accumulate = c.write(state) == Write::kAdd});
}
void run(const RmsNorm& op, const Call& c) {
  kernels::rms_norm(c.in[0], c.in[1], op.epsilon, c.out[0]);
}
void run(const RmsNormGrad& op, const Call& c, const RunState& state) {
  kernels::rms_norm_grad(c.in[0], c.in[1], op.epsilon, c.in[2], c.out[0], c.out[1], c.write(state));
}
void run(const Attention& op, const Call& c) { kernels::attention(c.attending(op), c.out[0]); }
void run(const AttentionGrad& op, const Call& c) {
  kernels::attention_grad(c.attending(op.of), c.in[3], c.out[0], c.out[1], c.out[2]);
}
void run(const Softmax& op, const Call& c) {
  kernels::causal_softmax(c.in[0], op.group, c.positions(), op.mask.window, c.out[0]);
}
void run(const SoftmaxGrad& /*op*/, const Call& c) {
  kernels::softmax_grad(c.in[0], c.in[1], c.out[0]);
}
void run(const ShortConv& /*op*/, const Call& c, const RunState& state) {
  if (c.in.size() == 2) return kernels::short_conv(c.in[0], c.in[1], c.positions(), {}, c.out[0]);
  const int64_t before = c.in[1].rows - 1;
  c.each_sequence(state, [&](Place /*place*/, int64_t r, const auto& own) {
    kernels::short_conv(own(c.in[0]), c.in[1], c.positions() + r * c.seq,
                        c.in[2].row_range(r * before, before), own(c.out[0]));
  });
}
void run(const ShortConvGrad& /*op*/, const Call& c, const RunState& state) {
  kernels::short_conv_grad(c.in[0], c.in[1], c.positions(), c.in[2], c.out[0], c.out[1],
                           c.write(state));
}
void run(const SwiGlu& /*op*/, const Call& c) { kernels::swiglu(c.in[0], c.in[1], c.out[0]); }
void run(const SwiGluGrad& /*op*/, const Call& c) {
  kernels::swiglu_grad(c.in[0], c.in[1], c.in[2], c.out[0], c.out[1]);
}
void run(const Gelu& op, const Call& c) { kernels::gelu(c.in[0], op.exact, c.out[0]); }
void run(const GeluGrad& op, const Call& c) {
  kernels::gelu_grad(c.in[0], op.of.exact, c.in[1], c.out[0]);
}
void run(const ReluSquared& /*op*/, const Call& c) { kernels::relu_squared(c.in[0], c.out[0]); }
void run(const ReluSquaredGrad& /*op*/, const Call& c) {
  kernels::relu_squared_grad(c.in[0], c.in[1], c.out[0]);
}
void run(const DropoutMask& op, const Call& c) {
  const std::optional<uint64_t> seed = c.workspace.dropout_seed();
  kernels::dropout_mask(seed.value_or(0) + op.stream, seed ? op.rate : 0, ids(c.in[0]),
                        c.positions(), c.out[0]);
}
void run(const UnitTokens& /*op*/, const Call& c) {
  kernels::unit_rows(c.in[0], c.out[0], c.out[1]);
}
void run(const ScaleTokens& /*op*/, const Call& c) {
  kernels::scale_rows(c.in[0], c.in[1], c.out[0]);
}
void run(const Center& /*op*/, const Call& c) { kernels::center(c.in[0], c.out[0]); }
void run(const Bias& /*op*/, const Call& c) { kernels::add(c.in[0], c.in[1], c.out[0]); }
void run(const BiasGrad& /*op*/, const Call& c, const RunState& state) {
  kernels::sum_rows(c.in[0], c.out[0], c.write(state));
}
void run(const Add& /*op*/, const Call& c) { kernels::add(c.in[0], c.in[1], c.out[0]); }
void run(const Mul& /*op*/, const Call& c) { kernels::multiply(c.in[0], c.in[1], c.out[0]); }
void run(const Scale& op, const Call& c) { kernels::convert(c.in[0], c.out[0], op.factor); }

void run(const CrossEntropyGrad& /*op*/, const Call& c) {
  const int32_t* targets = ids(c.in[0]);
  if (c.step.out[0].space != Space::kSurface) {
    return kernels::cross_entropy_grad(c.in[3], targets, floats(c.in[1]), floats(c.in[2]),
                                       c.out[0]);
  }
  int64_t word = 0;
  for (size_t i = 0; i < c.out.size(); word += c.step.out[i++].rows) {
    kernels::column_loss_grad(*c.workspace.map(c.step.in[i + 3], Access::kRead), word, targets,
                              floats(c.in[1]), floats(c.in[2]), c.step.prescale,
                              *c.workspace.map(c.step.out[i], Access::kWrite));
  }
}

void run(const CachedAttention& op, const Call& c, const RunState& state) {
  c.each_sequence(state, [&](Place place, int64_t /*row*/, const auto& own) {
    c.cache().append(op.cache, place, own(c.in[1]));
    c.cache().append(op.cache, place, own(c.in[2]), c.in[1].cols / op.of.head_dim);
    c.cache().attend(op.cache, place, op.of.mask.window, c.seq == 1, own(c.in[0]), own(c.out[0]));
  });
}
void run(const CacheAppend& op, const Call& c, const RunState& state) {
  c.each_sequence(state, [&](Place place, int64_t /*row*/, const auto& own) {
    c.cache().append(op.cache, place, own(c.in[0]));
  });
}
void run(const CacheHistory& op, const Call& c, const RunState& state) {
  const int64_t before = c.out[0].rows * c.seq / std::ssize(c.workspace.positions());
  kernels::fill_zero(c.out[0]);
  c.each_sequence(state, [&](Place place, int64_t r, const auto& /*own*/) {
    const int64_t known = std::min(before, place.position);
    place.position -= known;
    if (known > 0)
      c.cache().read(op.cache, place, c.out[0].row_range((r + 1) * before - known, known));
  });
}
void run(const CacheMask& op, const Call& c) {
  for (int64_t r = 0; r < c.out[0].rows; ++r) {
    float* row = floats(c.out[0], r);
    const int64_t token = r / std::max<int64_t>(op.group, 1);
    const int64_t cached = c.positions()[token / c.seq * c.seq];
    const int64_t first = kernels::first_visible(c.positions()[token], op.mask.window);
    std::fill_n(row, op.capacity, compiler::kMasked);
    std::fill(row + std::min(first, cached), row + cached, 0.0F);
  }
}

template <class T>
Task task_for(const T& op, const Call& call, RopeTables& /*tables*/) {
  if constexpr (T::kTraits.category == Category::kSource || T::kTraits.has(kOnlyMoves) ||
                T::kTraits.has(kEngineOnly)) {
    PROPANE_BUG("{} is no call of the host's", T::kTraits.name);
  } else if constexpr (requires { run(op, call); }) {
    return [&op, &call](const RunState& /*state*/) { run(op, call); };
  } else {
    return [&op, &call](const RunState& state) { run(op, call, state); };
  }
}

// The rest prepare a table or scratch memory, so that a run allocates nothing.

Task task_for(const Rope& op, const Call& c, RopeTables& tables) {
  auto& table = tables[op.frequencies()];
  if (!table) {
    const int64_t cached = c.workspace.cache() != nullptr ? c.cache().capacity() : 0;
    table = std::make_shared<kernels::RopeTable>(op.frequencies(), c.seq + cached);
  }
  return [&op, &c, table](const RunState& /*state*/) {
    table->rotate(c.in[0], c.positions(), op.inverse, c.out[0]);
  };
}

Task task_for(const RopeFactors& op, const Call& c, RopeTables& /*tables*/) {
  return [&c, frequencies = op.rope.frequencies()](const RunState& /*state*/) {
    const int64_t half = std::ssize(frequencies);
    for (int64_t r = 0; r < c.out[0].rows; ++r) {
      float* row = floats(c.out[0], r);
      for (int64_t i = 0; i < half; ++i) {
        const float angle = static_cast<float>(c.positions()[r]) * frequencies[i];
        row[i] = row[half + i] = std::cos(angle);
        row[3 * half + i] = std::sin(angle);
        row[2 * half + i] = -row[3 * half + i];
      }
    }
  };
}

Task task_for(const CrossEntropy& /*op*/, const Call& c, RopeTables& /*tables*/) {
  float* hits = &c.workspace.hits()[c.step.in[0].first_token];
  if (c.step.in[1].space != Space::kSurface) {
    return [&c, hits](const RunState& /*state*/) {
      kernels::cross_entropy(c.in[1], ids(c.in[0]), floats(c.out[0]), floats(c.out[1]), hits);
    };
  }
  return [&c, hits, loss = kernels::ColumnLoss(c.in[0].rows)](const RunState& /*state*/) mutable {
    int64_t word = 0;
    for (size_t i = 1; i < c.in.size(); word += c.step.in[i++].rows) {
      loss.add(*c.workspace.map(c.step.in[i], Access::kRead), word, ids(c.in[0]));
    }
    loss.finish(ids(c.in[0]), floats(c.out[0]), floats(c.out[1]), hits);
  };
}

}  // namespace

Task bind_host_call(const compiler::HostCall& call, const Workspace& workspace, int64_t seq,
                    RopeTables& rope_tables) {
  const auto resolved = std::make_shared<Call>(Call{call, workspace, {}, {}, seq});
  for (const compiler::View& view : call.in) resolved->in.push_back(workspace.resolve(view));
  for (const compiler::View& view : call.out) resolved->out.push_back(workspace.resolve(view));
  Task task =
      std::visit([&](const auto& op) { return task_for(op, *resolved, rope_tables); }, call.op);
  return [resolved, task = std::move(task)](const RunState& state) {
    if (resolved->fit(state)) task(state);
  };
}

}  // namespace propane::runtime
