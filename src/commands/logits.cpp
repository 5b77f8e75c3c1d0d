// `propane logits`: what a model computes at every position, for comparing it with another tool.
#include "base/atomic_file.h"
#include "base/error.h"
#include "base/staged_folder.h"
#include "commands/commands.h"
#include "commands/loaded_model.h"
#include "commands/model_source.h"
#include "commands/tokenizer_source.h"
#include "data/corpus.h"
#include "formats/npy.h"
#include "generate/decoder.h"

namespace propane::commands {
namespace {

struct Options {
  std::string model;
  std::string tokenizer;       // The default is the model's own.
  std::filesystem::path file;  // It holds text or tokens.
  std::filesystem::path out;
  int64_t seed = 0;
  bool overwrite = false;
};

// Writes [tokens, vocabulary] in fp32 as a .npy file. Nothing is left behind on failure.
ExitStatus run(const Options& options, Console& console) {
  exit_on_signal();
  const Notify notify = console.notifier();
  ModelSource source = ModelSource::find(options.model, notify);
  const TokenizerSource tokenizer(options.tokenizer, &source, notify);
  tokenizer.resize_preset(source);
  const data::Tokens tokens = data::read_tokens(
      options.file, [&]() -> auto& { return tokenizer.get(); }, source.config.vocab_size);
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
  add_model(command, options.model).required();
  command.path("--out", options.out, "The .npy file to write").required();
  command.toggle("--overwrite", options.overwrite, "Replace what is there");
  add_tokenizer(command, options.tokenizer);
  add_seed(command, options.seed);
  add_threads(command);
  return command;
}

}  // namespace propane::commands
