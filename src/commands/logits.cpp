// Writes what a model computes at every position, for comparing it with another tool.
#include "base/atomic_file.h"
#include "base/error.h"
#include "base/staged_folder.h"
#include "base/text_input.h"
#include "commands/export.h"
#include "commands/loaded_model.h"
#include "commands/model_source.h"
#include "commands/tokenizer_source.h"
#include "data/token_file.h"
#include "formats/npy.h"
#include "runtime/decoder.h"

namespace propane::commands {

Shape write_logits(const LogitsOptions& options, const OutputHooks& hooks) {
  ModelSource source = ModelSource::find(options.model, hooks.notify);
  const TokenizerSource tokenizer(options.tokenizer, &source, hooks.notify);
  tokenizer.resize_preset(source);
  const data::Tokens tokens = extension_of(options.file) == ".bin"
                                  ? data::read_token_file(options.file, source.config.vocab_size)
                                  : data::Tokens(tokenizer.get().encode(read_text(options.file)));
  if (tokens.size() == 0 || tokens.size() > source.config.max_positions) {
    throw Error("{}: has {} tokens; give from 1 to the {} that {} was made for",
                options.file.string(), tokens.size(), source.config.max_positions, source.name);
  }
  data::check_vocabulary({options.file.string(), tokens}, source.config.vocab_size);
  std::vector<int32_t> ids(tokens.size());
  tokens.copy(0, ids);

  const auto inputs = [&] {
    std::vector<std::filesystem::path> paths = source.paths();
    paths.insert(paths.end(), {tokenizer.path(), options.file});
    return paths;
  };
  const std::string name = output_file_name(options.out);
  StagedFolder::check(options.out.parent_path(), {name}, inputs(), options.overwrite);
  source.download_weights();  // While Ctrl-C still ends the program at once.
  hooks.on_start();
  StagedFolder staged(options.out.parent_path(), {name}, inputs(), options.overwrite);
  const LoadedModel model(source, {.device = {.kind = DeviceKind::kCpu}}, tokens.size(),
                          options.seed, hooks.notify);
  runtime::Decoder& decoder = model.decoder();

  Shape shape = {tokens.size(), source.config.vocab_size};
  AtomicFile file(staged.path() / name);
  file.write(formats::npy_header("<f4", shape));
  for (size_t i = 0; i < ids.size(); ++i) {
    hooks.on_progress(decoder.position(), tokens.size());
    file.write(std::as_bytes(decoder.feed(std::span(ids).subspan(i, 1))));
  }
  file.commit();
  staged.commit();
  return shape;
}

}  // namespace propane::commands
