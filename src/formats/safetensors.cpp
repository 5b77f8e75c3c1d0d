#include "formats/safetensors.h"

#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "base/error.h"
#include "base/json.h"
#include "base/json_writer.h"
#include "base/parallel.h"

namespace propane::formats {
namespace {

constexpr const char* kRemedy = "download or copy the file again";
constexpr int64_t kPiece = 1 << 18;  // This counts elements.

constexpr std::array<std::pair<std::string_view, DType>, 3> kTypeNames = {
    {{"F32", DType::kF32}, {"F16", DType::kF16}, {"BF16", DType::kBF16}}};

// Returns nothing for a type that propane does not read.
std::optional<DType> type_named(std::string_view name) {
  for (const auto& [known, dtype] : kTypeNames) {
    if (known == name) return dtype;
  }
  return std::nullopt;
}

std::string_view header_of(Bytes file, const std::string& source) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (text.size() <= sizeof(uint64_t) || text[sizeof(uint64_t)] != '{') {
    throw Error("{}: is {}; {}", source, text.empty() ? "empty" : "not a safetensors file",
                kRemedy);
  }
  const auto length = load<uint64_t>(file, 0);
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
  const std::optional<DType> dtype = type_named(tensor.dtype);
  const size_t width = dtype ? size_of(*dtype) : 0;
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
  const Json metadata = json["__metadata__"];
  for (const std::string& key : metadata.keys()) metadata_[key] = metadata[key].string();
  if (!tile(tensors_, data)) {
    throw Error("{}: its tensors overlap, or leave bytes unused; {}", source_, kRemedy);
  }
}

DType Safetensors::require(const std::string& name, const Shape& shape) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    throw Error("{}: has no tensor {}; use the config.json that came with these weights", source_,
                name);
  }
  const Tensor& tensor = found->second;
  const std::optional<DType> dtype = type_named(tensor.dtype);
  if (!dtype) {
    throw Error("{}: {} is of type {}; save the model in fp32, fp16 or bf16", source_, name,
                to_json(tensor.dtype));
  }
  if (tensor.shape != shape) {
    throw Error(
        "{}: {} is {}, but the model needs {}; use the config.json that came with these "
        "weights",
        source_, name, tensor.shape.str(), shape.str());
  }
  return *dtype;
}

void Safetensors::read(const std::string& name, const Shape& shape, std::span<float> values) const {
  const DType dtype = require(name, shape);
  PROPANE_CHECK(std::ssize(values) == shape.elements(), "{} does not fit its place", name);
  const std::byte* data = tensors_.at(name).data.data();
  parallel_for(std::ssize(values), kPiece, [&](int64_t begin, int64_t end) {
    widen(data + begin * size_of(dtype), dtype, values.subspan(begin, end - begin));
  });
}

std::string safetensors_header(std::span<const std::pair<std::string, Shape>> tensors, DType dtype,
                               const Metadata& metadata) {
  const auto* type = std::find_if(kTypeNames.begin(), kTypeNames.end(),
                                  [&](const auto& entry) { return entry.second == dtype; });
  JsonValue json;
  json["__metadata__"] = metadata;
  json["__metadata__"]["format"] = "pt";  // transformers 4 insists on it.
  size_t offset = 0;
  for (const auto& [name, shape] : tensors) {
    const size_t end = offset + shape.elements() * size_of(dtype);
    json[name] = {{"dtype", type->first}, {"shape", shape.dims()}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string header = json_line(json);
  header.resize(round_up(std::ssize(header), 8), ' ');
  std::string length;
  append(length, uint64_t{header.size()});
  return length + header;
}

void write_safetensors(std::span<const TensorToWrite> tensors, const Sink& sink,
                       const Metadata& metadata) {
  std::vector<std::pair<std::string, Shape>> entries;
  entries.reserve(tensors.size());
  for (const TensorToWrite& tensor : tensors) entries.emplace_back(tensor.name, tensor.shape);
  const std::string header = safetensors_header(entries, DType::kF32, metadata);
  sink(std::as_bytes(std::span(header)));
  for (const TensorToWrite& tensor : tensors) sink(std::as_bytes(tensor.values));
}

}  // namespace propane::formats
