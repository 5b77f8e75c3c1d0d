#include "formats/base_model.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/checksum.h"
#include "base/dtype.h"
#include "base/error.h"
#include "model/decoder.h"
#include "model/family.h"

namespace propane::formats {
namespace {

using Row = std::vector<float>;

// Stored adapters hold fingerprints, so what is sampled and hashed must never change.
constexpr int64_t kFingerprintRows = 4;
constexpr size_t kHashDigits = 16;

constexpr int64_t kTypicalRows = 128;
constexpr int32_t kNeighbours = 8;
// This is a fraction of the typical distance between two rows. The end token that SmolLM2's
// instruct model did learn is 0.14 from the unused ones.
constexpr double kIndistinct = 0.1;

Row read_row(const graph::Parameter& parameter, const model::ReadRows& read, int64_t index) {
  Row row(parameter.shape.cols());
  read(parameter, index, row);
  return row;
}

graph::Parameter find_table(const model::Config& config, const std::string& table) {
  const graph::Model model = model::build_decoder(config);
  return *std::ranges::find(model.parameters(), table, &graph::Parameter::module);
}

double distance(const Row& a, const Row& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - b[i], 2);
  return std::sqrt(sum);
}

// Training leaves the rows of unused tokens at zero, or moves them all alike, and transformers
// starts a new row at the mean. Unused tokens lie beside each other, or at the end of the table.
void find_untrained(const graph::Parameter& table, const model::ReadRows& read,
                    std::span<const int32_t> candidates, std::set<int32_t>& untrained) {
  const int64_t rows = table.shape.rows(), count = std::min(kTypicalRows, rows);
  const Row zero(table.shape.cols());
  Row mean = zero, previous = zero;
  std::vector<double> distances;
  for (int64_t i = 0; i < count; ++i) {
    const Row row = read_row(table, read, i * rows / count);
    for (size_t c = 0; c < row.size(); ++c) mean[c] += row[c] / static_cast<float>(count);
    distances.push_back(distance(row, std::exchange(previous, row)));
  }
  std::ranges::sort(distances);
  const double near = kIndistinct * distances[distances.size() / 2];

  for (const int32_t token : candidates) {
    const Row row = read_row(table, read, token);
    const auto has_twin = [&](int64_t first, int64_t end) {
      for (int64_t other = std::max<int64_t>(first, 0); other < std::min(end, rows); ++other) {
        if (other != token && distance(row, read_row(table, read, other)) <= near) return true;
      }
      return false;
    };
    if (distance(row, zero) <= near || distance(row, mean) <= near ||
        has_twin(token - kNeighbours, token + kNeighbours + 1) ||
        has_twin(rows - kNeighbours, rows)) {
      untrained.insert(token);
    }
  }
}

}  // namespace

std::pair<std::string, std::optional<std::string>> name_base(const std::filesystem::path& folder) {
  // The cache keeps a model in models--OWNER--NAME/snapshots/COMMIT.
  constexpr std::string_view kStart = "models--";
  const std::filesystem::path path = canonical(folder), snapshots = path.parent_path();
  std::string name = snapshots.parent_path().filename().string();
  if (snapshots.filename() != "snapshots" || !name.starts_with(kStart)) return {path.string(), {}};
  name.erase(0, kStart.size());
  if (const size_t at = name.find("--"); at != std::string::npos) name.replace(at, 2, "/");
  return {name, path.filename().string()};
}

// It has three hashes: of the sample as it is, rounded to fp16, and rounded to bf16.
std::string fingerprint_base(const model::Config& config, const model::ReadRows& read) {
  const graph::Model model = model::build_decoder(config);
  Row sample;
  for (const graph::Parameter& parameter : model.parameters()) {
    // Such a gain is not rounded as the others are, since a file holds it less its offset.
    if (parameter.role == graph::Role::kGain && family_of(config).gain_offset != 0) continue;
    const int64_t rows = parameter.shape.rows(), count = std::min(kFingerprintRows, rows);
    for (int64_t i = 0; i < count; ++i) {
      const Row row = read_row(parameter, read, (rows - 1) * i / (kFingerprintRows - 1));
      sample.insert(sample.end(), row.begin(), row.end());
    }
  }
  const auto hash = [&](const auto& round) {
    Row rounded(sample.size());
    std::ranges::transform(sample, rounded.begin(), round);
    return fmt::format("{:0{}x}", Checksum().add(std::as_bytes(std::span(rounded))).value(),
                       kHashDigits);
  };
  return fmt::format("{} {} {}", hash([](float x) { return x; }),
                     hash([](float x) { return from_f16(to_f16(x)); }),
                     hash([](float x) { return from_bf16(to_bf16(x)); }));
}

bool same_base(const std::string& a, const std::string& b) {
  return a.find(b.substr(0, kHashDigits)) != std::string::npos ||
         b.find(a.substr(0, kHashDigits)) != std::string::npos;
}

std::vector<float> read_token_rows(const model::Config& config, const model::ReadRows& read,
                                   const std::string& table, std::span<const int32_t> tokens) {
  const graph::Parameter parameter = find_table(config, table);
  std::vector<float> rows(tokens.size() * config.dim);
  for (size_t i = 0; i < tokens.size(); ++i) {
    read(parameter, tokens[i], std::span(rows).subspan(i * config.dim, config.dim));
  }
  return rows;
}

std::vector<int32_t> untrained_tokens(const model::Config& config, const model::ReadRows& read,
                                      std::span<const int32_t> candidates) {
  std::set<int32_t> untrained;
  for (const std::string& table : model::token_tables(config)) {
    find_untrained(find_table(config, table), read, candidates, untrained);
  }
  return {untrained.begin(), untrained.end()};
}

}  // namespace propane::formats
