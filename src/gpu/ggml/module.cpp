// ggml's devices and their memory. A run lends a device the caches' own pages.
#include "gpu/module.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "gpu/ggml/lower.h"

namespace propane::gpu {
namespace {

using kernels::Matrix;

// ggml's log is kept off the terminal. It reports most failures on the thread that called it.
thread_local std::string logged_error;

void keep_errors(ggml_log_level level, const char* text, void* /*user*/) {
  if (level != GGML_LOG_LEVEL_ERROR || !logged_error.empty()) return;
  logged_error = text;
  std::erase(logged_error, '\n');
}

void require(bool succeeded, const std::string& failure) {
  const std::string reason = std::exchange(logged_error, {});
  if (!succeeded) throw std::runtime_error(failure + (reason.empty() ? "" : " (" + reason + ")"));
}

// `write` gets zeros.
void upload(ggml_tensor* tensor, const std::function<void(const Matrix&)>& write) {
  std::vector<std::byte> bytes(ggml_nbytes(tensor));
  const DType dtype = tensor->type == GGML_TYPE_F16 ? DType::kF16 : DType::kF32;
  write({bytes.data(), dtype, tensor->ne[1], tensor->ne[0], tensor->ne[0]});
  ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
}

// Makes `data` the tensor's memory while the result lives. Devices take only whole pages.
ggml_backend_buffer_ptr adopt(ggml_backend_dev_t device, ggml_tensor* tensor, void* data) {
  const size_t size = round_up(static_cast<int64_t>(ggml_nbytes(tensor)), sysconf(_SC_PAGESIZE));
  logged_error.clear();
  ggml_backend_buffer_ptr buffer(ggml_backend_dev_buffer_from_host_ptr(device, data, size, size));
  // Metal only logs a failure, and returns a buffer that it cannot even free.
  if (!logged_error.empty()) std::ignore = buffer.release();
  require(buffer != nullptr, "it cannot work in the host's memory");
  // Vulkan's base is not our address.
  void* base = ggml_backend_buffer_get_base(buffer.get());
  require(ggml_backend_tensor_alloc(buffer.get(), tensor, base) == GGML_STATUS_SUCCESS,
          "it cannot place the cache");
  return buffer;
}

class GgmlProgram final : public Program {
 public:
  GgmlProgram(ggml_backend_dev_t device, int threads, const graph::Graph& graph, ReadRows read)
      : device_(device),
        threads_(threads),
        graph_(graph),
        read_(std::move(read)),
        weights_(graph),
        memory_(ggml_backend_alloc_ctx_tensors_from_buft(weights_.context.get(),
                                                         ggml_backend_dev_buffer_type(device))),
        activations_(ggml_gallocr_new(ggml_backend_dev_buffer_type(device))) {
    require(memory_ != nullptr, "it has no memory for the weights");
    ggml_backend_buffer_set_usage(memory_.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    for (const auto& entry : weights_.tensors)
      upload(entry.second, [&](const Matrix& all) { read_(*graph.weight(entry.first), 0, all); });
  }

  bool run(const Run& run) override {
    const Lowered lowered = lower(graph_, weights_, run, device_);
    require(!lowered.unsupported, "it cannot run " + lowered.unsupported.value_or(""));
    std::vector<ggml_backend_buffer_ptr> lent;
    lent.reserve(run.caches.size());
    for (size_t i = 0; i < run.caches.size(); ++i)
      lent.push_back(adopt(device_, lowered.caches[i], run.caches[i].data));
    // Left to itself, the allocator would take any graph of as many nodes for the last one.
    require(ggml_gallocr_reserve(activations_.get(), lowered.graph) &&
                ggml_gallocr_alloc_graph(activations_.get(), lowered.graph),
            "it has no memory for the activations");
    for (const Lowered::Input& input : lowered.inputs) {
      // An input that no cache depends on has no memory.
      if (input.tensor->data == nullptr) continue;
      upload(input.tensor, [&](const Matrix& values) { input.write(values, read_); });
    }
    const ggml_status status = ggml_backend_graph_compute(start_backend().get(), lowered.graph);
    // Metal returns success before its work is done, and only logs a failure as it waits.
    require(status == GGML_STATUS_SUCCESS && logged_error.empty(), "ggml's run failed");
    std::vector<float> means(run.tokens.size());
    ggml_backend_tensor_get(lowered.monitor, means.data(), 0, ggml_nbytes(lowered.monitor));
    return std::ranges::all_of(means, [](float mean) { return std::isfinite(mean); });
  }

 private:
  // Each run has a backend of its own, while the device keeps the compiled shaders. Metal's fails
  // every graph after one failure. Vulkan's reuses descriptor sets that still name the last run's
  // buffers, and Mesa 22's lavapipe corrupts its heap once those are freed.
  [[nodiscard]] ggml_backend_ptr start_backend() const {
    ggml_backend_ptr backend(ggml_backend_dev_init(device_, nullptr));
    require(backend != nullptr, "it cannot be started");
    const auto set_threads =
        reinterpret_cast<ggml_backend_set_n_threads_t>(ggml_backend_reg_get_proc_address(
            ggml_backend_dev_backend_reg(device_), "ggml_backend_set_n_threads"));
    if (set_threads != nullptr) set_threads(backend.get(), threads_);
    return backend;
  }

  ggml_backend_dev_t device_;
  int threads_;
  const graph::Graph& graph_;
  ReadRows read_;
  Weights weights_;
  ggml_backend_buffer_ptr memory_;
  ggml_gallocr_ptr activations_;
};

class GgmlDevice final : public Device {
 public:
  GgmlDevice(ggml_backend_dev_t device, int threads) : device_(device), threads_(threads) {}

  [[nodiscard]] std::string name() const override { return ggml_backend_dev_name(device_); }

  [[nodiscard]] Fit fit(const graph::Graph& graph, const Run& largest) const override {
    const Weights weights(graph);
    const Lowered lowered = lower(graph, weights, largest, device_);
    if (lowered.unsupported) return {lowered.unsupported};
    ggml_backend_buffer_type_t memory = ggml_backend_dev_buffer_type(device_);
    const size_t weight_bytes =
        ggml_backend_alloc_ctx_tensors_from_buft_size(weights.context.get(), memory);
    // The allocator counts only the tensors that have no address.
    for (const auto& [id, tensor] : weights.tensors) tensor->data = tensor;
    for (ggml_tensor* tensor : lowered.caches) tensor->data = tensor;
    const ggml_gallocr_ptr allocator(ggml_gallocr_new(memory));
    size_t activation_bytes = 0;
    ggml_gallocr_reserve_n_size(allocator.get(), lowered.graph, nullptr, nullptr,
                                &activation_bytes);
    return {.memory_bytes = weight_bytes + activation_bytes};
  }

  [[nodiscard]] std::unique_ptr<Program> load(const graph::Graph& graph,
                                              ReadRows read) const override {
    return std::make_unique<GgmlProgram>(device_, threads_, graph, std::move(read));
  }

 private:
  ggml_backend_dev_t device_;
  int threads_;
};

// An accelerator such as BLAS has little but a matmul. CUDA and others cannot work in our memory,
// and crash if they are asked to. Vulkan can, though it says otherwise.
bool is_usable(ggml_backend_dev_t device) {
  ggml_backend_dev_props properties{};
  ggml_backend_dev_get_props(device, &properties);
  const std::string_view backend = ggml_backend_reg_name(ggml_backend_dev_backend_reg(device));
  return properties.type != GGML_BACKEND_DEVICE_TYPE_ACCEL &&
         (properties.caps.buffer_from_host_ptr || backend == "Vulkan");
}

std::unique_ptr<Device> open_device(const std::string& name, int threads) {
  static std::once_flag loaded;
  std::call_once(loaded, [] {
    ggml_log_set(keep_errors, nullptr);
    // Homebrew's ggml has no devices until its backends are loaded. Loading searches the working
    // folder too, so a ggml that has its own is spared that.
    if (ggml_backend_dev_count() == 0) ggml_backend_load_all();
  });
  std::string others;
  for (size_t i = 0; i < ggml_backend_dev_count(); ++i) {
    ggml_backend_dev_t device = ggml_backend_dev_get(i);
    if (!is_usable(device)) continue;
    const auto type = ggml_backend_dev_type(device);
    const bool is_gpu =
        type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU;
    if (name.empty() ? is_gpu : name == ggml_backend_dev_name(device))
      return std::make_unique<GgmlDevice>(device, threads);
    others += (others.empty() ? ", only " : ", ") + std::string(ggml_backend_dev_name(device));
  }
  throw std::runtime_error("ggml finds no " + (name.empty() ? "GPU" : "device " + name) +
                           " that can share the cache" + others);
}

}  // namespace

extern "C" __attribute__((visibility("default")))
const Module propane_gpu_1 = {.open = open_device};

}  // namespace propane::gpu
