// The decoder with a GPU, seen from between the module and ggml. This program defines some of
// ggml's functions itself, which takes ELF's flat namespace.
#ifdef __ELF__
#include <ggml-backend.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "base/module.h"
#include "commands/loaded_model.h"
#include "gpu/prefill.h"
#include "model/decoder.h"
#include "support/job.h"
#include "support/messages.h"

namespace propane::gpu {
namespace {

struct Calls {
  std::vector<std::span<std::byte>> adopted;
  size_t bytes_read = 0;
  // Each of these replaces ggml's function.
  std::function<ggml_status(const std::function<ggml_status()>& real)> compute;
  std::function<void*(void* data, size_t size)> redirect;
  std::optional<ggml_op> lacks;
} calls;

// The module's own libraries have ggml's function of this name.
template <class Function>
Function* real(Function* /*ours*/, const char* name) {
  const std::filesystem::path module = find_module("propane-gpu.so", "PROPANE_GPU_MODULE");
  return reinterpret_cast<Function*>(const_cast<void*>(load_module(module, name, false)));
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
ggml_backend_buffer_t ggml_backend_dev_buffer_from_host_ptr(ggml_backend_dev_t device, void* ptr,
                                                            size_t size, size_t max_tensor_size) {
  calls.adopted.emplace_back(static_cast<std::byte*>(ptr), size);
  if (calls.redirect) ptr = calls.redirect(ptr, size);
  if (ptr == nullptr) return nullptr;
  return real(ggml_backend_dev_buffer_from_host_ptr, __func__)(device, ptr, size, max_tensor_size);
}
void ggml_backend_tensor_get(const ggml_tensor* tensor, void* data, size_t offset, size_t size) {
  calls.bytes_read += size;
  real(ggml_backend_tensor_get, __func__)(tensor, data, offset, size);
}
ggml_status ggml_backend_graph_compute(ggml_backend_t backend, ggml_cgraph* cgraph) {
  const auto compute = std::bind_front(real(ggml_backend_graph_compute, __func__), backend, cgraph);
  return calls.compute ? calls.compute(compute) : compute();
}
bool ggml_backend_dev_supports_op(ggml_backend_dev_t device, const ggml_tensor* op) {
  return op->op != calls.lacks && real(ggml_backend_dev_supports_op, __func__)(device, op);
}
}
#pragma GCC visibility pop

namespace {

using generate::Decoder;
using generate::Side;
using test::refuses;

// The emulator, which keeps a list of the cache's surfaces.
class Engine : public engine::Engine {
 public:
  std::unique_ptr<engine::Surface> allocate(const engine::TensorType& type) override {
    std::unique_ptr<engine::Surface> surface = inner_->allocate(type);
    if (type.shape[1] > 1 && type.shape[2] == kSlots) caches.push_back(surface.get());
    return surface;
  }
  std::unique_ptr<engine::Program> compile(std::string_view text, Bytes weights) override {
    return std::make_unique<Program>(inner_->compile(text, weights), *this);
  }
  [[nodiscard]] std::vector<std::byte> contents() const {
    std::vector<std::byte> all;
    for (engine::Surface* surface : caches)
      std::copy_n(address(*surface), surface->size_bytes(), std::back_inserter(all));
    return all;
  }
  static std::byte* address(engine::Surface& surface) {
    return engine::Mapping(surface, engine::Access::kRead).data();
  }

  static constexpr int64_t kSlots = 512;
  std::vector<engine::Surface*> caches;
  std::function<void()> before_run = [] {};

 private:
  struct Program : engine::Program {
    Program(std::unique_ptr<engine::Program> wrapped, Engine& by)
        : inner(std::move(wrapped)), owner(by) {}
    [[nodiscard]] const std::vector<engine::Port>& inputs() const override {
      return inner->inputs();
    }
    [[nodiscard]] const std::vector<engine::Port>& outputs() const override {
      return inner->outputs();
    }
    void run(std::span<engine::Surface* const> in, std::span<engine::Surface* const> out) override {
      owner.before_run();
      inner->run(in, out);
    }
    std::unique_ptr<engine::Program> inner;
    Engine& owner;
  };

  std::unique_ptr<engine::Engine> inner_ =
      engine::make_emulator(target::find_chip("m4"), engine::Numerics::kFaithful);
};

class HandOff : public testing::Test {
 protected:
  ~HandOff() override { calls = {}; }

  Decoder open(Side decode = Side::kEngine, uint64_t memory_bytes = usable_memory_bytes(),
               Side prefill = Side::kGpu) {
    return {weights_,
            {.capacity = Engine::kSlots,
             .sides = {prefill, decode},
             .target = {.chip = &target::find_chip("m4"), .memory_bytes = memory_bytes},
             .engine = &engine_,
             .gpu = &gpu_}};
  }
  // The relative error of the logits after all the tokens, against the host's alone.
  double error_of(Decoder& decoder) {
    Decoder host = open(Side::kHost, usable_memory_bytes(), Side::kHost);
    const std::span<const float> want = host.feed(job_.tokens);
    const std::span<const float> got =
        decoder.feed(std::span(job_.tokens).subspan(decoder.position()));
    double error = 0, length = 0;
    for (size_t i = 0; i < want.size(); ++i) {
      error += std::pow(got[i] - want[i], 2);
      length += std::pow(want[i], 2);
    }
    return std::sqrt(error / length);
  }

  runtime::Job job_{model::build_decoder(runtime::awkward_config(), model::Lora{}), 1, 301};
  runtime::WeightStore& weights_ = job_.store();
  Prefill gpu_{weights_, "qwen3"};
  Engine engine_;
};

// ggml is given the engine's own surfaces, and they change only while it computes.
TEST_F(HandOff, CopiesNoBytesOfTheCache) {
  Decoder decoder = open();
  ASSERT_EQ(engine_.caches.size(), 2);
  std::vector<std::byte> left = engine_.contents();
  int runs = 0;
  calls = {.compute = [&](const auto& compute) {
    EXPECT_TRUE(engine_.contents() == left);
    const ggml_status status = compute();
    EXPECT_FALSE(std::exchange(left, engine_.contents()) == engine_.contents());
    ++runs;
    return status;
  }};
  int engine_runs = 0;
  engine_.before_run = [&] { EXPECT_TRUE(engine_runs++ > 0 || engine_.contents() == left); };
  EXPECT_LT(error_of(decoder), 0.01);
  EXPECT_EQ(runs, 2);
  EXPECT_GT(engine_runs, 0);
  ASSERT_EQ(calls.adopted.size(), 4);
  for (size_t i = 0; i < calls.adopted.size(); ++i)
    EXPECT_EQ(calls.adopted[i].data(), Engine::address(*engine_.caches[i % 2]));
  EXPECT_EQ(calls.bytes_read, 300 * sizeof(float));  // That is each token's check for overflow.
}

TEST_F(HandOff, GoesOnInAGrownCache) {
  for (const Side decode : {Side::kHost, Side::kEngine}) {
    Decoder decoder = open(decode);
    decoder.feed(std::span(job_.tokens).first(100));
    decoder.grow(2 * Engine::kSlots);
    EXPECT_LT(error_of(decoder), 0.01);
  }
}

TEST_F(HandOff, RefusesADeviceThatWritesToACopy) {
  std::vector<Buffer> copies;
  calls.redirect = [&](void* data, size_t size) {
    std::copy_n(static_cast<std::byte*>(data), size, copies.emplace_back(size).data());
    return copies.back().data();
  };
  for (const Side decode : {Side::kHost, Side::kEngine}) {
    EXPECT_TRUE(refuses([&] { open(decode); },
                        "prefill on the GPU failed: the keys and values of layer 0 are wrong by "
                        "100%; use --prefill-device cpu"));
  }
}

TEST_F(HandOff, RefusesACacheThatTheEngineSeesStale) {
  std::vector<std::byte> stale;
  calls.compute = [&](const auto& compute) {
    stale = engine_.contents();
    return compute();
  };
  engine_.before_run = [&] {
    for (auto from = stale.begin(); engine::Surface * surface : engine_.caches) {
      std::copy_n(from, surface->size_bytes(), Engine::address(*surface));
      from += static_cast<int64_t>(surface->size_bytes());
    }
  };
  EXPECT_TRUE(refuses([&] { open(); }, "the engine misreads its cache"));
}

TEST_F(HandOff, RefusesADeviceThatCannotShareMemory) {
  calls.redirect = [](void*, size_t) { return nullptr; };
  EXPECT_TRUE(
      refuses([&] { open(); }, "cannot work in the host's memory; use --prefill-device cpu"));
}

// A server goes on after a failure, so that must leave nothing behind.
TEST_F(HandOff, RecoversFromAFailedRun) {
  constexpr int kSpoilt = 200 * 64;  // Slot 200 gets a NaN.
  Decoder decoder = open();
  calls.compute = [&](const auto& /*compute*/) {
    std::fill_n(Engine::address(*engine_.caches[0]) + kSpoilt, 2, std::byte{0xFF});
    return GGML_STATUS_FAILED;
  };
  EXPECT_TRUE(refuses<DeviceError>([&] { decoder.feed(job_.tokens); }, "ggml's"));
  EXPECT_EQ(decoder.position(), 0);
  EXPECT_EQ(engine_.contents()[kSpoilt], std::byte{0});
  calls = {};
  EXPECT_LT(error_of(decoder), 0.01);
}

// That is how Metal reports a command buffer that failed.
TEST_F(HandOff, TakesALoggedErrorForAFailure) {
  Decoder decoder = open();
  calls.compute = [&](const auto& compute) {
    ggml_log_callback log = nullptr;
    void* user = nullptr;
    real(decltype(&ggml_log_get){}, "ggml_log_get")(&log, &user);
    log(GGML_LOG_LEVEL_ERROR, "out of memory", user);
    return compute();
  };
  EXPECT_TRUE(refuses<DeviceError>([&] { decoder.feed(job_.tokens); }, "out of memory"));
}

TEST_F(HandOff, CountsTheScoresWhereThereIsNoFlashAttention) {
  runtime::Job job(model::build_decoder({.vocab_size = 50,
                                         .dim = 40,
                                         .hidden = 48,
                                         .layers = 2,
                                         .heads = 4,
                                         .kv_heads = 2,
                                         .head_dim = 32},
                                        model::Lora{}),
                   1, 4);
  const Prefill gpu(job.store(), "");
  const uint64_t flash = gpu.memory_need(4096, 1);
  calls.lacks = GGML_OP_FLASH_ATTN_EXT;
  EXPECT_GT(gpu.memory_need(4096, 1), flash + sizeof(float) * 4 * 256 * 4000);
}

TEST_F(HandOff, CountsTheGpusMemory) {
  // The least that fits is found by halving, as a refusal allocates nothing.
  const auto least_for = [&](Side prefill) {
    uint64_t refused = 0, fits = 1 << 26;
    while (fits - refused > 4096) {
      const uint64_t bytes = (refused + fits) / 2;
      (refuses([&] { open(Side::kHost, bytes, prefill); }, "of memory") ? refused : fits) = bytes;
    }
    return static_cast<double>(fits);
  };
  EXPECT_NEAR(least_for(Side::kGpu) - least_for(Side::kHost),
              static_cast<double>(gpu_.memory_need(Engine::kSlots, 1)), 8192);
}

TEST_F(HandOff, NamesTheFamilyThatADeviceCannotRun) {
  calls.lacks = GGML_OP_ROPE;
  const auto source = commands::ModelSource::find("tiny", ignore_notice);
  const commands::LoadOptions options{.device = {.kind = device::DeviceKind::kCpu},
                                      .prefill_device = device::DeviceKind::kGpu};
  EXPECT_TRUE(refuses([&] { commands::LoadedModel(source, options, 64, 0, ignore_notice); },
                      "cannot run the op ROPE of this llama model; use --prefill-device cpu"));
}

}  // namespace
}  // namespace propane::gpu
#endif
