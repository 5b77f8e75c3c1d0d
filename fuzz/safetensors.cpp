// A safetensors file, alone and as a model's shard. The input's lines are the shards' index, the
// file's header and its data.
#include "formats/safetensors.h"

#include "formats/hf_folder.h"
#include "scratch_file.h"

namespace propane::fuzz {
namespace {

void read_every_tensor(std::string_view file) {
  const formats::Safetensors tensors(std::as_bytes(std::span(file)), "file");
  for (const auto& [name, tensor] : tensors.tensors()) {
    tensors.require(name, tensor.shape);
    std::vector<float> values(tensor.shape.elements());
    tensors.read(name, tensor.shape, values);
  }
}

void read_as_shard(std::string_view index, std::string_view file) {
  const std::vector<graph::Parameter> parameters = {
      {"transformer.wte.weight", {2, 1}, 0, false, graph::Role::kTokenTable},
      {"transformer.h.0.c_fc.weight", {2, 3}}};
  scratch_file("a.safetensors", file);
  const formats::StoredWeights weights =
      formats::open_hf_weights(scratch_file(formats::kShardIndexFile, index).parent_path(),
                               {.architecture = model::Architecture::kGpt2}, parameters);
  for (const graph::Parameter& parameter : parameters) {
    std::vector<float> values(parameter.shape.elements());
    weights.read(parameter, 0, values);
  }
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

}  // namespace
}  // namespace propane::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace propane::fuzz;
  std::string_view rest(data, size);
  unless_refused([&] { read_every_tensor(rest); });
  const std::string_view index = take_line(rest), header = take_line(rest);
  std::string file;
  propane::formats::append(file, uint64_t{header.size()});
  file.append(header).append(rest);
  unless_refused([&] { read_every_tensor(file); });
  unless_refused([&] { read_as_shard(index, file); });
  return 0;
}
