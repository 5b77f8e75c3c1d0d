#include "runtime/host_ops.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/host_int8.h"
#include "kernels/attention.h"
#include "kernels/cross_entropy.h"
#include "kernels/elementwise.h"
#include "kernels/embedding.h"
#include "kernels/gemm.h"
#include "kernels/int8.h"
#include "kernels/matvec.h"
#include "kernels/norm.h"
#include "runtime/cache_ops.h"

namespace propane::runtime {

using namespace graph;
using kernels::Gemm;
using kernels::Int8Matrix;
using kernels::Matrix;
using kernels::Write;

namespace {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

const int32_t* ids(const Matrix& m) { return static_cast<const int32_t*>(m.data); }
float* floats(const Matrix& m) { return static_cast<float*>(m.data); }

// For a kernel that does the same in every pass.
template <class Body>
Task always(const Body& body) {
  return [body](const PassState& /*state*/) { body(); };
}

}  // namespace

Task HostOps::bind_rope(const Rope& op, Matrix x, Matrix y) {
  auto& table = rope_tables_[op.frequencies()];
  if (!table) {
    table = std::make_shared<kernels::RopeTable>(
        op.frequencies(), seq_ + (cache_ != nullptr ? cache_->capacity() : 0));
  }
  return [=, seq = seq_](const PassState& state) {
    table->rotate(x, y, seq, state.position, op.inverse);
  };
}

Task HostOps::bind(const compiler::HostCall& call, const Matrices& in, const Matrices& out) {
  Task task = bind_op(call, in, out);
  if (!call.gradient_only) return task;
  return [task](const PassState& state) {
    if (state.backward) task(state);
  };
}

Task HostOps::bind_op(const compiler::HostCall& call, const Matrices& in, const Matrices& out) {
  if (is<CachedAttention, CacheAppend, CacheMask, RopeFactors>(call.op)) {
    return bind_cache_op(call.op, in, out, *cache_);
  }
  const compiler::View last = call.out.back();
  const int64_t seq = seq_;
  const auto multiply = [&](Gemm::Options options) {
    options.int16 = call.int16;
    return always([a = in[0], b = in[1], c = out[0], gemm = Gemm(in[0], in[1], out[0], options)] {
      gemm.run(a.data, b.data, c.data);
    });
  };
  const Overloaded cases{
      [&](const Positions& op) -> Task {
        return [=](const PassState& state) {
          for (int64_t r = 0; r < out[0].rows; ++r) {
            *static_cast<int32_t*>(out[0].at(r)) =
                static_cast<int32_t>(std::min(state.position + r % seq, op.count - 1));
          }
        };
      },
      [&](const FindIds& op) {
        return always([=] {
          for (int64_t r = 0; r < out[0].rows; ++r) {
            const auto found = std::ranges::find(op.ids, ids(in[0])[r]);
            *static_cast<int32_t*>(out[0].at(r)) =
                found == op.ids.end() ? -1 : static_cast<int32_t>(found - op.ids.begin());
          }
        });
      },
      [&](const Embedding&) {
        if (compiler::is_int8(call.in[0])) {
          return always([=] { kernels::embed_int8(Int8Matrix::at(in[0]), ids(in[1]), out[0]); });
        }
        return always([=] { kernels::embed(in[0], ids(in[1]), out[0]); });
      },
      [&](const EmbeddingGrad&) -> Task {
        return [=](const PassState& state) {
          if (state.write_for(last) == Write::kAssign) kernels::fill_zero(out[0]);
          kernels::embed_grad(ids(in[0]), in[1], out[0]);
        };
      },
      [&](const Linear&) {
        if (compiler::is_int8(call.in[1])) {
          return always([=] { kernels::multiply_int8(in[0], Int8Matrix::at(in[1]), out[0]); });
        }
        if (in[0].rows == 1 && !call.accumulates) {
          return always([=] { kernels::matvec(in[0], in[1], out[0]); });
        }
        return multiply({.transpose_b = true, .accumulate = call.accumulates});
      },
      [&](const LinearInputGrad&) { return multiply({.accumulate = call.accumulates}); },
      [&](const LinearWeightGrad&) -> Task {
        const Task assign = multiply({.transpose_a = true});
        const Task add = multiply({.transpose_a = true, .accumulate = true});
        return [=](const PassState& state) {
          (state.write_for(last) == Write::kAdd ? add : assign)(state);
        };
      },
      [&](const RmsNorm& op) {
        return always([=] { kernels::rms_norm(in[0], in[1], op.epsilon, out[0]); });
      },
      [&](const RmsNormGrad& op) -> Task {
        return [=](const PassState& state) {
          kernels::rms_norm_grad(in[0], in[1], op.epsilon, in[2], out[0], out[1],
                                 state.write_for(last));
        };
      },
      [&](const Rope& op) { return bind_rope(op, in[0], out[0]); },
      [&](const Attention& op) {
        return always([=] { kernels::attention({in[0], in[1], in[2], op.head_dim}, seq, out[0]); });
      },
      [&](const AttentionGrad& op) {
        return always([=] {
          kernels::attention_grad({in[0], in[1], in[2], op.head_dim}, seq, in[3], out[0], out[1],
                                  out[2]);
        });
      },
      [&](const CausalSoftmax& op) {
        return always([=] { kernels::causal_softmax(in[0], op.group, out[0]); });
      },
      [&](const SoftmaxGrad&) {
        return always([=] { kernels::softmax_grad(in[0], in[1], out[0]); });
      },
      [&](const SwiGlu&) { return always([=] { kernels::swiglu(in[0], in[1], out[0]); }); },
      [&](const SwiGluGrad&) {
        return always([=] { kernels::swiglu_grad(in[0], in[1], in[2], out[0], out[1]); });
      },
      [&](const Gelu&) { return always([=] { kernels::gelu(in[0], out[0]); }); },
      [&](const GeluGrad&) { return always([=] { kernels::gelu_grad(in[0], in[1], out[0]); }); },
      [&](const Center&) { return always([=] { kernels::center(in[0], out[0]); }); },
      [&](const Bias&) { return always([=] { kernels::add(in[0], in[1], out[0]); }); },
      [&](const BiasGrad&) -> Task {
        return [=](const PassState& state) {
          kernels::sum_rows(in[0], out[0], state.write_for(last));
        };
      },
      [&](const Add&) { return always([=] { kernels::add(in[0], in[1], out[0]); }); },
      [&](const Scale& op) { return always([=] { kernels::convert(in[0], out[0], op.factor); }); },
      [&](const CrossEntropy&) {
        return always(
            [=] { kernels::cross_entropy(in[0], ids(in[1]), floats(out[0]), floats(out[1])); });
      },
      [&](const CrossEntropyGrad&) -> Task {
        return [=](const PassState& state) {
          kernels::cross_entropy_grad(in[0], ids(in[1]), floats(in[2]), state.seed, out[0]);
        };
      },
      [](const auto& op) -> Task { PROPANE_BUG("{} has no host kernel", op.kName); },
  };
  return std::visit(cases, call.op);
}

}  // namespace propane::runtime
