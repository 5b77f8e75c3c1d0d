// Uses a model without changing it.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text_input.h"
#include "commands/api.h"
#include "commands/data_source.h"
#include "commands/model_source.h"
#include "commands/quantize.h"
#include "commands/tokenizer_source.h"
#include "model/decoder.h"

namespace propane::commands {
namespace {

constexpr int64_t kTokensPerPass = 1024;  // Enough to keep matmuls efficient.

std::optional<ModelSource> find_tokenizers_model(const std::string& model,
                                                 const std::string& tokenizer,
                                                 const Notify& notify) {
  if (!model.empty()) return ModelSource::find(model, notify);
  if (tokenizer.empty()) throw Error("--model: is required, unless --tokenizer is given");
  return std::nullopt;
}

}  // namespace

EvalResult evaluate_model(const EvalOptions& options, const Notify& notify,
                          const std::function<void(int64_t, int64_t)>& on_progress) {
  ModelSource source = ModelSource::find(options.model, notify);
  if (options.seq_len) (void)source.sequence_length(options.seq_len, notify);
  TokenizerSource tokenizer(options.tokenizer, &source, notify);
  tokenizer.resize_preset(source);
  const data::Windows windows =
      DataSource(options.data, options.reading, tokenizer, &source, notify)
          .for_evaluation(options.seq_len);
  const int64_t seq = windows.seq();
  const int64_t batch_size =
      std::min(options.batch_size.value_or(ceil_div(kTokensPerPass, seq)), windows.size());
  train::Rows::check_size(batch_size, seq);

  const graph::Model model = model::build_decoder(source.config, model::Lora{});
  runtime::TensorSet none(model.parameters());
  Device device(options.device, notify);
  device.calibrate_on(read_calibration(
      options.device.calibration, [&]() -> auto& { return tokenizer.get(); }, source));
  device.check_fit(model, compiler::Goal::kLoss, batch_size, seq, source.least_dtype());
  const Frozen frozen = source.weights(options.seed);
  source.warn_if_random(notify);
  const auto session =
      device.open(model, none, compiler::Goal::kLoss, batch_size, seq, frozen, &windows);

  train::Rows rows(batch_size, seq);
  int64_t done = 0;
  const runtime::Loss loss = *rows.evaluate(*session, windows, windows.size(), [&] {
    if (on_progress) on_progress(done, windows.size());
    done += batch_size;
    return false;
  });
  if (!std::isfinite(loss.sum)) {
    throw Error("{}: its loss is not finite; use weights from before training diverged",
                source.name);
  }
  EvalResult result{loss.mean(), loss.targets, device.name()};
  if (const auto calibration = device.calibration(); !calibration.empty())
    result.int8 = int8_share(calibration);
  return result;
}

std::vector<int32_t> tokenize_file(const std::string& model, const std::string& tokenizer,
                                   const std::filesystem::path& file, const Notify& notify) {
  const std::optional<ModelSource> source = find_tokenizers_model(model, tokenizer, notify);
  return TokenizerSource(tokenizer, source ? &*source : nullptr, notify)
      .get()
      .encode(read_text(file));
}

void tokenize_rows(const RowsOptions& options, const Notify& notify,
                   const std::function<void(const TokenizedRow&, const text::Tokenizer&)>& visit) {
  const std::optional<ModelSource> source =
      find_tokenizers_model(options.model, options.tokenizer, notify);
  const ModelSource* model = source ? &*source : nullptr;
  TokenizerSource tokenizer(options.tokenizer, model, notify);
  std::vector<TokenizedRow> rows;
  DataSource(options.file, options.reading, tokenizer, model, notify)
      .visit_rows(options.seq_len, [&](int64_t line, data::Example& example) {
        rows.push_back(
            {line, std::move(example.text), std::move(example.ids), std::move(example.is_target)});
      });
  for (const TokenizedRow& row : rows) visit(row, tokenizer.get());
}

}  // namespace propane::commands
