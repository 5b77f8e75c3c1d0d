// `propane logits`: what a model computes at every position, for comparing it with another tool.
#include "base/atomic_file.h"
#include "base/error.h"
#include "base/staged_folder.h"
#include "base/text_input.h"
#include "commands/commands.h"
#include "commands/loaded_model.h"
#include "commands/model_source.h"
#include "commands/tokenizer_source.h"
#include "data/token_file.h"
#include "formats/npy.h"
#include "generate/decoder.h"

namespace propane::commands {
namespace {

struct Options : OutputOptions {
  std::filesystem::path file;  // It holds text or tokens.
};

// Writes [tokens, vocabulary] in fp32 as a .npy file. Nothing is left behind on failure.
ExitStatus run(const Options& options, Console& console) {
  exit_on_signal();
  const Notify notify = console.notifier();
  ModelSource source = ModelSource::find(options.model, notify);
  const TokenizerSource tokenizer(options.tokenizer, &source, notify);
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
  source.download_weights();  // Ctrl-C still ends the program at once here.
  defer_signals();
  StagedFolder staged(options.out.parent_path(), {name}, inputs(), options.overwrite);
  const LoadedModel model(source, {.device = {.kind = DeviceKind::kCpu}}, tokens.size(),
                          options.seed, notify);
  generate::Decoder& decoder = model.decoder();

  const Shape shape = {tokens.size(), source.config.vocab_size};
  AtomicFile file(staged.path() / name);
  file.write(formats::npy_header("<f4", shape));
  for (size_t i = 0; i < ids.size(); ++i) {
    if (stop_requested()) throw Interrupted();
    console.progress("token", decoder.position(), tokens.size(), "");
    file.write(std::as_bytes(decoder.feed(std::span(ids).subspan(i, 1))));
  }
  file.commit();
  staged.commit();
  return console.finish({{"tokens", shape[0]}, {"vocab_size", shape[1]}},
                        fmt::format("{}: {}\n", options.out.string(), shape.str()));
}

}  // namespace

Command logits_command() {
  Command command{.name = "logits",
                  .summary = "Write a model's logits at every position of a text, on the CPU",
                  .example = "propane logits --model run --out logits.npy prompt.txt"};
  Options& options = command.bind(run);
  command.path("FILE", options.file, "A text, with no BOS or EOS added, or a token file (.bin)")
      .required();
  add_output(command, options, "The .npy file to write");
  return command;
}

}  // namespace propane::commands
