#include "formats/adapter_reader.h"

#include <algorithm>
#include <set>

#include "base/refusal.h"
#include "formats/adapter.h"
#include "formats/adapter_settings.h"
#include "formats/base_model.h"
#include "formats/safetensors.h"
#include "formats/stored_weights.h"
#include "model/config_fields.h"
#include "model/decoder.h"

namespace propane::formats {
namespace {

namespace fs = std::filesystem;

// A scale beyond these would strain fp16, or give an alpha that no run can have.
constexpr double kLeastScale = 0x1p-6, kMostScale = 0x1p6;

Remedy right_base() { return advise("give the model that it was trained on as", Setting::kModel); }

fs::path weights_path(const fs::path& folder, const AdapterSettings& settings) {
  const fs::path path = folder / (settings.is_mlx() ? "adapters.safetensors" : kAdapterWeightsFile);
  if (exists(path) || !exists(folder / "adapter_model.bin")) return path;
  throw Error("{}: has its weights as a pickle; save it again with safe_serialization=True",
              folder.string());
}

std::vector<float> transposed(const std::vector<float>& values, int64_t cols) {
  const int64_t rows = std::ssize(values) / cols;
  std::vector<float> result(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) result[i % cols * rows + i / cols] = values[i];
  return result;
}

}  // namespace

// Holds the adapter's two files, and tracks which tensors have been used.
class Adapter::Reader {
 public:
  explicit Reader(const fs::path& folder)
      : settings(folder / kAdapterConfigFile),
        file(weights_path(folder, settings)),
        stored(file.bytes(), file.name()) {}

  [[nodiscard]] bool has(const std::string& name) const { return stored.tensors().contains(name); }

  std::vector<float> read(const std::string& name, const Shape& shape) {
    if (!has(name)) throw Error("{}: has no {}; save it again", file.name(), name);
    if (const Shape& found = stored.tensors().at(name).shape; found != shape) {
      throw Refusal(fmt::format("{}: {} is {}, but with its {} this model needs {}", file.name(),
                                name, found.str(), kAdapterConfigFile, shape.str()),
                    {right_base()});
    }
    std::vector<float> values(shape.elements());
    stored.read(name, shape, values);
    if (!model::all_finite(values)) {
      throw Error("{}: {} is not finite; use an adapter from before training diverged", file.name(),
                  name);
    }
    used_.insert(name);
    return values;
  }

  void refuse_unused() const {
    for (const auto& [name, tensor] : stored.tensors()) {
      if (used_.contains(name)) continue;
      throw Refusal(fmt::format("{}: {} is not LoRA for a projection in this model's layers",
                                file.name(), to_json(name)),
                    {right_base(), advise(settings.how_to_merge())});
    }
    if (used_.empty()) throw Error("{}: has no tensors; save the adapter again", file.name());
  }

  const AdapterSettings settings;
  const WeightFile file;
  const Safetensors stored;

 private:
  std::set<std::string> used_;
};

Adapter::Adapter(const fs::path& folder, const model::Config& config) : config_(config) {
  Reader reader(folder);
  weights_file_ = reader.file.name();
  base_ = reader.settings.base();
  const Metadata& metadata = reader.stored.metadata();
  if (metadata.contains(kFingerprintKey)) fingerprint_ = metadata.at(kFingerprintKey);
  read_projections(reader);
  read_tokens(reader);
  reader.refuse_unused();
}

void Adapter::read_projections(Reader& reader) {
  const bool mlx = reader.settings.is_mlx();
  const graph::Model model = model::build_decoder(config_);
  std::set<std::string> targets;
  double common_scale = 0;
  for (const graph::Parameter& weight : model.parameters()) {
    if (weight.role != graph::Role::kProjection) continue;
    const std::string& module = weight.module;
    const std::string a = module + ".lora_A.weight", b = module + ".lora_B.weight";
    // mlx-lm calls every family's trunk "model", GPT-2's too.
    const std::string in_mlx = "model" + module.substr(module.find('.'));
    const std::string stored_a = mlx ? in_mlx + ".lora_a" : kPeftPrefix + a;
    const std::string stored_b = mlx ? in_mlx + ".lora_b" : kPeftPrefix + b;
    if (!reader.has(stored_a) && !reader.has(stored_b)) continue;

    const auto read = [&](const std::string& name, int64_t rows, int64_t cols) {
      return Factor{cols, mlx ? transposed(reader.read(name, {cols, rows}), rows)
                              : reader.read(name, {rows, cols})};
    };
    const int64_t rank = reader.settings.rank(module);
    const double scale = reader.settings.scale(module);
    if (common_scale == 0) common_scale = scale >= kLeastScale && scale <= kMostScale ? scale : 1;
    factors_[a] = read(stored_a, rank, weight.shape.cols());
    factors_[b] = read(stored_b, weight.shape.rows(), rank);
    for (float& value : factors_[b].values) value *= static_cast<float>(scale / common_scale);
    targets.insert(module.substr(module.rfind('.') + 1));
    lora_.rank = std::max(lora_.rank, rank);
  }
  // Rounding gives back the file's own alpha, which was divided by the rank.
  lora_.alpha = model::shortest(static_cast<float>(common_scale * static_cast<double>(lora_.rank)));
  lora_.targets.assign(targets.begin(), targets.end());
}

void Adapter::read_tokens(Reader& reader) {
  for (const auto& [table, tokens] : reader.settings.tokens(config_)) {
    token_rows_[table] = {tokens, reader.read(kPeftPrefix + table + kPeftTokenRows,
                                              {std::ssize(tokens), config_.dim})};
    add_tokens(tokens);
  }
}

void Adapter::add_tokens(std::span<const int32_t> tokens) {
  std::set<int32_t> all(lora_.tokens.begin(), lora_.tokens.end());
  all.insert(tokens.begin(), tokens.end());
  lora_.tokens.assign(all.begin(), all.end());
}

void Adapter::load(std::span<const graph::Parameter> parameters, const model::ReadRows& base,
                   std::span<float> weights) const {
  for (const graph::Parameter& parameter : parameters) {
    const auto row_at = [&](int64_t row) {
      return &weights[parameter.offset + row * parameter.shape.cols()];
    };
    if (const auto found = factors_.find(parameter.name); found != factors_.end()) {
      const auto& [cols, values] = found->second;
      for (int64_t row = 0; row < std::ssize(values) / cols; ++row) {
        std::copy_n(&values[row * cols], cols, row_at(row));
      }
    }
    const std::string& table = parameter.module;
    if (!token_rows_.contains(table)) continue;
    const auto& [tokens, values] = token_rows_.at(table);
    const std::vector<float> before = read_token_rows(config_, base, table, tokens);
    for (int64_t i = 0, dim = config_.dim; i < std::ssize(tokens); ++i) {
      float* delta =
          row_at(std::ranges::lower_bound(lora_.tokens, tokens[i]) - lora_.tokens.begin());
      for (int64_t c = 0; c < dim; ++c) delta[c] = values[i * dim + c] - before[i * dim + c];
    }
  }
}

}  // namespace propane::formats
