#include "kernels/gemm.h"

#include <oneapi/dnnl/dnnl.hpp>

#include <array>

#include "base/buffer.h"
#include "base/error.h"

namespace propane::kernels {
namespace {

const dnnl::engine& cpu_engine() {
  static const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);
  return kEngine;
}

dnnl::memory::desc describe(const Matrix& m, bool transposed) {
  using Dims = dnnl::memory::dims;
  const auto dtype =
      m.dtype == DType::kBF16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
  return transposed ? dnnl::memory::desc({m.cols, m.rows}, dtype, Dims{1, m.stride})
                    : dnnl::memory::desc({m.rows, m.cols}, dtype, Dims{m.stride, 1});
}

// One for all of a thread's plans, so that it stays in the cache from one GEMM to the next.
std::byte* scratch(size_t size_bytes) {
  thread_local Buffer buffer;
  if (buffer.size() < size_bytes) buffer = Buffer(size_bytes);
  return buffer.data();
}

}  // namespace

bool has_fast_bf16() {
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

struct Gemm::Plan {
  dnnl::stream stream{cpu_engine()};
  dnnl::matmul primitive;
  std::array<dnnl::memory, 4> operands;  // a, b, c, scratch
  size_t scratch_bytes = 0;
};

Gemm::Gemm(const Matrix& a, const Matrix& b, const Matrix& c, Options options)
    : plan_(std::make_shared<Plan>()) {
  PROPANE_CHECK(a.dtype == b.dtype, "gemm of {} by {}", name_of(a.dtype), name_of(b.dtype));
  const auto a_desc = describe(a, options.transpose_a);
  const auto b_desc = describe(b, options.transpose_b);
  const auto c_desc = describe(c, false);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (options.accumulate) {
    dnnl::post_ops sum;
    sum.append_sum();
    attributes.set_post_ops(sum);
  }
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc chosen(cpu_engine(), a_desc, b_desc, c_desc, attributes);
#else
  const dnnl::matmul::primitive_desc chosen({a_desc, b_desc, c_desc}, attributes, cpu_engine());
#endif
  plan_->primitive = dnnl::matmul(chosen);
  plan_->scratch_bytes = chosen.scratchpad_desc().get_size();
  const auto unbound = [](const dnnl::memory::desc& desc) {
    return dnnl::memory(desc, cpu_engine(), DNNL_MEMORY_NONE);
  };
  plan_->operands = {unbound(a_desc), unbound(b_desc), unbound(c_desc),
                     unbound(chosen.scratchpad_desc())};
}

void Gemm::run(const void* a, const void* b, void* c) const {
  auto& operands = plan_->operands;
  operands[0].set_data_handle(const_cast<void*>(a));
  operands[1].set_data_handle(const_cast<void*>(b));
  operands[2].set_data_handle(c);
  operands[3].set_data_handle(scratch(plan_->scratch_bytes));
  // The C call: the C++ one builds a hash map of its arguments every time.
  const std::array<dnnl_exec_arg_t, 4> arguments = {{{DNNL_ARG_SRC, operands[0].get()},
                                                     {DNNL_ARG_WEIGHTS, operands[1].get()},
                                                     {DNNL_ARG_DST, operands[2].get()},
                                                     {DNNL_ARG_SCRATCHPAD, operands[3].get()}}};
  const dnnl_status_t status =
      dnnl_primitive_execute(plan_->primitive.get(), plan_->stream.get(),
                             plan_->scratch_bytes > 0 ? 4 : 3, arguments.data());
  if (status != dnnl_success) throw DeviceError("oneDNN failed with status {}", int{status});
  plan_->stream.wait();
}

}  // namespace propane::kernels
