#include "commands/train_inputs.h"

#include <fmt/ranges.h>

#include "base/checksum.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "commands/adapter_source.h"
#include "formats/base_model.h"
#include "model/decoder.h"
#include "train/adapters.h"

namespace propane::commands {
namespace {

ModelSource find_model(const TrainOptions& options, bool resumes, const Notify& notify) {
  ModelSource source = ModelSource::find_for_run(options.model, resumes, notify);
  if (options.lora_flag() != nullptr && source.is_random() && !resumes) {
    throw Error(
        "{}: {} has random weights, which LoRA would leave as they are; give a trained "
        "model's folder or hub name, or leave the flag out to train every weight",
        options.lora_flag(), source.name);
  }
  source.adapter = options.adapter;
  source.config.residual_scale = static_cast<float>(options.residual_scale);
  return source;
}

}  // namespace

TrainInputs::TrainInputs(TrainOptions& options, bool resumes, const Notify& notify)
    : source(find_model(options, resumes, notify)),
      adapter(read_adapter(source, options.settings.seed, notify)),
      tokenizer(options.tokenizer, &source, notify,
                options.reading.as_version1 ? TokenizerSource::Rules::kTokenizerJsonAlone
                                            : TokenizerSource::Rules::kCurrent),
      reader(options.data, options.reading, tokenizer, &source, notify),
      options_(options),
      notify_(notify) {
  tokenizer.resize_preset(source);
  if (!options.val_data.empty()) reader.validate_on(options.val_data);
  if (adapter) options.lora.follow(adapter->lora());
  lora = options.lora.resolve(source.config);
  if (!lora) return;
  lora->dropout = options.lora_dropout;
  options.lora = {lora->rank, lora->alpha, lora->targets};
}

void TrainInputs::check_fit(const Device& device, const compiler::Request& request) const {
  device.check_fit(model::build_decoder(source.config, lora), request,
                   lora ? source.least_dtype() : DType::kF32);
}

compiler::Request TrainInputs::make_request(const Device& device) const {
  compiler::Request request =
      device.request(compiler::Goal::kGradients, options_.settings.batch_size);
  request.adapter_dropout = static_cast<float>(options_.lora_dropout);
  if (options_.seq_len || !reader.has_rows())
    request.seq = source.sequence_length(options_.seq_len, notify_);
  if (!reader.has_rows()) {
    train::Rows::check_size(request.rows, request.seq);
    check_fit(device, request);
  }
  return request;
}

TrainingData TrainInputs::read_data(const Device& device, compiler::Request& request) {
  const train::Settings& settings = options_.settings;
  TrainingData data = reader.for_training(options_.seq_len, options_.val_fraction);
  const int64_t at_once = train::Rows::batches_at_once(data.train, request.rows, settings.accum);
  train::Rows::describe(data.train, data.validation, settings.order(), at_once * request.rows,
                        request);
  if (reader.has_rows()) check_fit(device, request);
  ends = data.taught;
  std::ranges::copy(taught_to_adapter(source, tokenizer), std::back_inserter(ends));
  return data;
}

SavedModel TrainInputs::describe_saved(const TrainingData& data) const {
  SavedModel saved = describe_saved_model(source, tokenizer, source.config, ends);
  reader.write_chat_settings(saved.files);
  saved.config.max_positions = std::max(saved.config.max_positions, data.train.seq());
  return saved;
}

Frozen TrainInputs::freeze_base(const TrainingData& data) {
  if (!lora) return {};
  Frozen base = source.weights(options_.settings.seed);
  if (!options_.reading.as_version1)
    lora->tokens = formats::untrained_tokens(source.config, base.read, data.taught);
  if (!lora->tokens.empty()) {
    notify_(fmt::format("the base never learned end token {}, so its rows are trained too",
                        fmt::join(lora->tokens, ", ")));
  }
  if (adapter) {
    adapter->add_tokens(lora->tokens);
    lora->tokens = adapter->lora().tokens;
  }
  return base;
}

JsonValue TrainInputs::fingerprints(const TrainingData& data) const {
  std::string start = source.fingerprint();
  if (adapter)
    start += ", with an --adapter of " + fingerprint(MappedFile(adapter->weights_file()).bytes());
  return {{"model", start}, {"tokenizer", tokenizer.fingerprint()}, {"data", data.fingerprint}};
}

void TrainInputs::initialize(const Frozen& base, runtime::TensorSet& weights) const {
  if (adapter) {
    adapter->load(weights.parameters(), base.read, weights.all());
  } else if (lora) {
    train::initialize_adapters(options_.settings.seed, weights);
  } else {
    source.load(options_.settings.seed, weights);
  }
}

}  // namespace propane::commands
