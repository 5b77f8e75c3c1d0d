// After its first step, a session allocates nothing.
#include <gtest/gtest.h>

// A sanitizer brings its own operator new.
#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#include <atomic>
#include <cstdlib>
#include <new>

#include "model/decoder.h"
#include "support/job.h"
#include "train/optimizer.h"

// The linker's marks around this program's own code.
extern "C" const char __executable_start, etext;

namespace {
std::atomic<int64_t> allocations = 0;
}

// Only the calls from our own code are counted.
[[gnu::noinline]] void* operator new(size_t size) {
  const auto* caller = static_cast<const char*>(__builtin_return_address(0));
  if (caller >= &__executable_start && caller < &etext) ++allocations;
  void* memory = std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*size*/) noexcept {
  std::free(memory);
}

namespace propane::runtime {
namespace {

TEST(Allocation, NoneAfterTheFirstStep) {
  using compiler::Plan;
  for (const auto& [plan, precision] : {std::pair{Plan::kHost, Precision::kBF16},
                                        {Plan::kHost, Precision::kInt16},
                                        {Plan::kFused, Precision::kBF16},
                                        {Plan::kClassicPackedHostSoftmax, Precision::kBF16}}) {
    Job job(model::build_decoder(awkward_config()), 2, 40);
    compiler::Decisions options = job.options(plan);
    options.request.precision = precision;
    const auto engine = engine::make_emulator(*options.chip, engine::Numerics::kFaithful);
    const int64_t at_start = allocations;
    Session session = job.open(options, engine.get());
    TensorSet first(job.model.parameters()), second(job.model.parameters());
    ASSERT_GT(allocations, at_start) << "the counter sees nothing";

    std::pair<int64_t, int64_t> after_first;
    for (int64_t step = 1; step <= 3; ++step) {
      session.begin_step(session.initial_loss_scale());
      session.accumulate(job.batch());
      session.accumulate(job.batch());
      train::apply({.step = step, .learning_rate = 1e-3F}, session.finish_step().norm, session,
                   first, second);
      if (step == 1) after_first = {allocations, Buffer::count()};
    }
    const std::pair<int64_t, int64_t> at_end{allocations, Buffer::count()};
    EXPECT_EQ(at_end, after_first) << name_of(plan) << ' ' << name_of(precision);
  }
}

TEST(Allocation, NoneWhenRaggedRowsGrow) {
  for (const compiler::Plan plan : {compiler::Plan::kHost, compiler::Plan::kFused}) {
    Job job(model::build_decoder(awkward_config()), 5, 150);
    const compiler::Decisions options = job.ragged_options(plan);
    const auto engine = engine::make_emulator(*options.chip, engine::Numerics::kWide);
    Session session = job.open(options, engine.get());
    std::vector<int32_t> few(job.targets.size(), graph::kNoTarget);
    for (int64_t row = 0; row < job.rows; ++row) few[row * job.seq + 1] = 1;
    session.begin_step(1);
    session.accumulate({job.tokens, few});
    const std::pair<int64_t, int64_t> after_first{allocations, Buffer::count()};
    session.accumulate(job.batch());
    const std::pair<int64_t, int64_t> at_end{allocations, Buffer::count()};
    EXPECT_EQ(at_end, after_first) << plan.name;
  }
}

}  // namespace
}  // namespace propane::runtime
#endif
