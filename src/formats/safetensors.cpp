#include "formats/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/dtype.h"
#include "base/error.h"
#include "base/json.h"
#include "base/parallel.h"

namespace propane::formats {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr const char* kRemedy = "download or copy the file again";
constexpr int64_t kPiece = 1 << 18;  // Elements.

// 0 for a type that propane does not read.
size_t element_bytes(std::string_view dtype) {
  if (dtype == "F32") return 4;
  return dtype == "F16" || dtype == "BF16" ? 2 : 0;
}

std::string_view header_of(Bytes file, const std::string& source) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (text.starts_with("version https://git-lfs")) {
    throw Error("{}: is a Git LFS pointer, not the weights; run `git lfs pull`", source);
  }
  uint64_t length = 0;
  if (text.size() <= sizeof(length) || text[sizeof(length)] != '{') {
    throw Error("{}: is {}; {}", source, text.empty() ? "empty" : "not a safetensors file",
                kRemedy);
  }
  std::memcpy(&length, text.data(), sizeof(length));
  if (length > text.size() - sizeof(length)) {
    throw Error("{}: is cut short: its header alone claims {} bytes, of {}; {}", source, length,
                text.size(), kRemedy);
  }
  return text.substr(sizeof(length), length);
}

Safetensors::Tensor read_entry(const Json& entry, Bytes data) {
  if (!entry["shape"].is_array()) entry["shape"].refuse("not a list of sizes");
  std::vector<int64_t> dims;
  for (const Json& dim : entry["shape"].items()) dims.push_back(dim.integer());
  const Json range = entry["data_offsets"];
  const std::vector<Json> ends = range.items();
  if (ends.size() != 2 || ends[0].integer() > ends[1].integer()) range.refuse("not a range");
  if (ends[1].integer() > std::ssize(data)) {
    range.refuse(fmt::format("but the file is cut short at {} bytes of data", data.size()));
  }
  Safetensors::Tensor tensor{
      .dtype = entry["dtype"].string(),
      .shape = Shape(std::move(dims)),
      .data = data.first(ends[1].integer()).subspan(ends[0].integer()),
  };
  const size_t width = element_bytes(tensor.dtype);
  const auto elements = static_cast<size_t>(tensor.shape.elements());
  if (width != 0 && (tensor.data.size() % width != 0 || tensor.data.size() / width != elements)) {
    range.refuse(fmt::format("which is not the size of {} {}", tensor.dtype, tensor.shape.str()));
  }
  return tensor;
}

// The format allows neither gaps nor overlaps.
bool tile(const std::map<std::string, Safetensors::Tensor>& tensors, Bytes data) {
  std::vector<std::pair<const std::byte*, size_t>> pieces;
  pieces.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    pieces.emplace_back(tensor.data.data(), tensor.data.size());
  }
  std::sort(pieces.begin(), pieces.end());
  const std::byte* next = data.data();
  for (const auto& [first, size] : pieces) {
    if (first != next) return false;
    next += size;
  }
  return next == data.data() + data.size();
}

}  // namespace

Safetensors::Safetensors(Bytes file, std::string source) : source_(std::move(source)) {
  const std::string_view header = header_of(file, source_);
  const Bytes data = file.subspan(sizeof(uint64_t) + header.size());
  const Json json = Json::parse(header, source_ + "'s header", kRemedy);
  for (const std::string& name : json.keys()) {
    if (name != "__metadata__") tensors_.emplace(name, read_entry(json[name], data));
  }
  if (!tile(tensors_, data)) {
    throw Error("{}: its tensors overlap, or leave bytes unused; {}", source_, kRemedy);
  }
}

void Safetensors::require(const std::string& name, const Shape& shape) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    throw Error("{}: has no tensor {}; use the config.json that came with these weights", source_,
                name);
  }
  const Tensor& tensor = found->second;
  if (element_bytes(tensor.dtype) == 0) {
    throw Error("{}: {} is of type {}; save the model in fp32, fp16 or bf16", source_, name,
                to_json(tensor.dtype));
  }
  if (tensor.shape != shape) {
    throw Error(
        "{}: {} is {}, but the model needs {}; use the config.json that came with these "
        "weights",
        source_, name, tensor.shape.str(), shape.str());
  }
}

void Safetensors::read(const std::string& name, const Shape& shape, std::span<float> values) const {
  require(name, shape);
  const Tensor& tensor = tensors_.at(name);
  PROPANE_CHECK(std::ssize(values) == shape.elements(), "{} does not fit its place", name);
  const std::byte* data = tensor.data.data();  // Need not be aligned.
  const bool wide = tensor.dtype == "F32";
  const auto widen = tensor.dtype == "F16" ? from_f16 : from_bf16;
  parallel_for(std::ssize(values), kPiece, [&](int64_t begin, int64_t end) {
    if (wide) {
      std::memcpy(&values[begin], data + begin * sizeof(float), (end - begin) * sizeof(float));
      return;
    }
    for (int64_t i = begin; i < end; ++i) {
      uint16_t bits = 0;
      std::memcpy(&bits, data + i * sizeof(bits), sizeof(bits));
      values[i] = widen(bits);
    }
  });
}

void write_safetensors(std::span<const TensorToWrite> tensors,
                       const std::function<void(Bytes)>& sink) {
  JsonObject json;
  json.add("__metadata__", JsonObject().add("format", "pt"));  // transformers 4 insists on it.
  size_t offset = 0;
  for (const TensorToWrite& tensor : tensors) {
    const size_t end = offset + tensor.values.size_bytes();
    json.add(tensor.name, JsonObject()
                              .add("dtype", "F32")
                              .add("shape", tensor.shape.dims())
                              .add("data_offsets", std::vector{offset, end}));
    offset = end;
  }
  std::string header = json.line();
  header.resize(round_up(std::ssize(header), 8), ' ');
  sink(std::bit_cast<std::array<std::byte, 8>>(uint64_t{header.size()}));
  sink(std::as_bytes(std::span(header)));

  std::vector<float> scaled;
  for (const TensorToWrite& tensor : tensors) {
    for (std::span<const float> rest = tensor.values; !rest.empty();) {
      std::span<const float> piece = rest.first(std::min<size_t>(rest.size(), kPiece));
      rest = rest.subspan(piece.size());
      if (tensor.factor != 1) {
        scaled.assign(piece.begin(), piece.end());
        for (float& value : scaled) value *= tensor.factor;
        piece = scaled;
      }
      sink(std::as_bytes(piece));
    }
  }
}

}  // namespace propane::formats
