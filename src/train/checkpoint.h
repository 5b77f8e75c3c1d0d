// The checkpoint file. docs/formats.md gives its layout, which every later version must read.
#pragma once

#include <filesystem>
#include <functional>

#include "base/buffer.h"
#include "base/error.h"
#include "base/json_writer.h"
#include "base/notice.h"
#include "formats/stored_weights.h"
#include "model/config.h"
#include "train/state.h"

namespace propane::train {

// Recipe::fixed has the rows of a step, over all ranks, under this key.
inline constexpr const char* kRowsPerStepKey = "batch-size times accum";

inline constexpr uint32_t kCheckpointVersion = 1;

// Records what a run was started with, by the names of its settings.
struct Recipe {
  model::Config config;
  JsonValue fixed = JsonValue::object();       // A run cannot be resumed with other values.
  JsonValue adjustable = JsonValue::object();  // Resuming with other values gets a notice.
  JsonValue implied =
      JsonValue::object();  // A checkpoint that lacks one of these keys had this value.
  std::string key_prefix;   // Messages put it before each key.
};

// The file is not as it was written, so an older one should be tried.
class DamagedCheckpoint : public Error {
 public:
  using Error::Error;
};

// The write is atomic. The same arguments give the same bytes.
void write_checkpoint(const std::filesystem::path& path, const Recipe& recipe, const State& state);

// Throws DamagedCheckpoint; or Error if the file is of a newer version or another recipe.
void read_checkpoint(const std::filesystem::path& path, const Recipe& recipe, State& state,
                     const Notify& notify = ignore_notice);

// Gives the JSON of the header, having checked the whole file. Throws as read_checkpoint does.
std::string read_checkpoint_header(const std::filesystem::path& path);

// These do what write_checkpoint and read_checkpoint do, with no file.
void print_checkpoint(const Recipe& recipe, const State& state,
                      const std::function<void(Bytes)>& write);
void parse_checkpoint(Bytes file, const std::string& source, const Recipe& recipe, State& state,
                      const Notify& notify = ignore_notice);

// Tells whether the path is a file that starts as a checkpoint does.
bool is_checkpoint(const std::filesystem::path& path);

// A checkpoint that is opened for its weights alone. It stays readable if its run deletes it.
class CheckpointWeights {
 public:
  // Throws as read_checkpoint_header does.
  explicit CheckpointWeights(const std::filesystem::path& path);

  [[nodiscard]] const model::Config& config() const { return config_; }
  [[nodiscard]] bool holds_adapter() const { return holds_adapter_; }
  // Returns the weights as a save would write them. Throws Error unless it holds `parameters`.
  [[nodiscard]] formats::StoredWeights map(std::span<const graph::Parameter> parameters) const;

 private:
  formats::WeightFile file_;
  Bytes tensors_;
  model::Config config_;
  float residual_scale_ = 1;
  bool holds_adapter_ = false;
};

}  // namespace propane::train
