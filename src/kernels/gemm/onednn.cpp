// GEMM in bf16 through oneDNN 2.6 or 3. In fp32 our own is the faster.
#include <oneapi/dnnl/dnnl.hpp>

#include <array>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "kernels/blocked_gemm.h"
#include "kernels/gemm/backend.h"
#include "kernels/scratch.h"
#include "kernels/simd_limit.h"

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

// oneDNN crashes if it cannot map memory for the code that it generates, which it does as a
// primitive is made and first run. This throws Error instead.
void require_room_for_code() { const Buffer room(size_t{32} << 20); }

class Primitive final : public Gemm::Plan {
 public:
  Primitive(const Matrix& a, const Matrix& b, const Matrix& c, Gemm::Options options) {
    require_room_for_code();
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
    matmul_ = dnnl::matmul(chosen);
    stream_ = dnnl::stream(cpu_engine());
    scratch_bytes_ = chosen.scratchpad_desc().get_size();
    const auto unbound = [](const dnnl::memory::desc& desc) {
      return dnnl::memory(desc, cpu_engine(), DNNL_MEMORY_NONE);
    };
    operands_ = {unbound(a_desc), unbound(b_desc), unbound(c_desc),
                 unbound(chosen.scratchpad_desc())};
  }

  void run(const void* a, const void* b, void* c) override {
    // All of a thread's plans share it, so that it stays in the cache from one GEMM to the next.
    thread_local Scratch scratch;
    operands_[0].set_data_handle(const_cast<void*>(a));
    operands_[1].set_data_handle(const_cast<void*>(b));
    operands_[2].set_data_handle(c);
    operands_[3].set_data_handle(scratch.get<std::byte>(scratch_bytes_));
    if (!std::exchange(has_run_, true)) require_room_for_code();
    // We use the C call, as the C++ one builds a hash map of its arguments every time.
    const std::array<dnnl_exec_arg_t, 4> arguments = {{{DNNL_ARG_SRC, operands_[0].get()},
                                                       {DNNL_ARG_WEIGHTS, operands_[1].get()},
                                                       {DNNL_ARG_DST, operands_[2].get()},
                                                       {DNNL_ARG_SCRATCHPAD, operands_[3].get()}}};
    const dnnl_status_t status = dnnl_primitive_execute(
        matmul_.get(), stream_.get(), scratch_bytes_ > 0 ? 4 : 3, arguments.data());
    if (status != dnnl_success) throw DeviceError("oneDNN failed with status {}", int{status});
    stream_.wait();
  }

 private:
  dnnl::stream stream_;
  dnnl::matmul matmul_;
  std::array<dnnl::memory, 4> operands_;  // a, b, c, scratch
  size_t scratch_bytes_ = 0;
  bool has_run_ = false;
};

bool has_fast_bf16() {
  if (held_to_avx2()) return false;
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

}  // namespace

std::shared_ptr<Gemm::Plan> plan_in_backend(const Matrix& a, const Matrix& b, const Matrix& c,
                                            Gemm::Options options) {
  if (a.dtype != DType::kBF16 || !has_fast_bf16()) return plan_blocked(a, b, c, options);
  return std::make_shared<Primitive>(a, b, c, options);
}

}  // namespace propane::kernels
