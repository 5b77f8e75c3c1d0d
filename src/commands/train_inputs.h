// The model, the tokenizer and the data that the flags of `train` name.
#pragma once

#include <optional>
#include <vector>

#include "commands/data_source.h"
#include "commands/endings.h"
#include "commands/train.h"
#include "formats/adapter_reader.h"

namespace propane::commands {

// Its functions write nothing, are called in this order, and throw Error.
class TrainInputs {
 public:
  // `options` must outlive it, and takes the shape of the adapters that are to be trained.
  TrainInputs(TrainOptions& options, bool resumes, const Notify& notify);
  TrainInputs(const TrainInputs&) = delete;  // Its members refer to each other.
  TrainInputs& operator=(const TrainInputs&) = delete;

  // A job that `device` cannot hold is refused here, before anything large is read, unless its rows
  // decide the length. read_data then gives `request` their shape, and refuses it.
  [[nodiscard]] compiler::Request make_request(const Device& device) const;
  TrainingData read_data(const Device& device, compiler::Request& request);
  [[nodiscard]] SavedModel describe_saved(const TrainingData& data) const;
  // Returns the base under LoRA, if any, and adds to `lora` the end tokens that it never learned.
  Frozen freeze_base(const TrainingData& data);
  // A checkpoint stores these of the "model", the "tokenizer" and the "data".
  [[nodiscard]] JsonValue fingerprints(const TrainingData& data) const;
  // Sets the weights of step 0.
  void initialize(const Frozen& base, runtime::TensorSet& weights) const;

  ModelSource source;
  std::optional<formats::Adapter> adapter;
  TokenizerSource tokenizer;
  DataSource reader;
  std::optional<model::Lora> lora;
  std::vector<int32_t> ends;  // The data, or else the adapter's, ends its texts with these ids.

 private:
  void check_fit(const Device& device, const compiler::Request& request) const;

  const TrainOptions& options_;
  Notify notify_;
};

}  // namespace propane::commands
