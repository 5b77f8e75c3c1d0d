// `propane mil compile`
#include "base/atomic_file.h"
#include "base/staged_folder.h"
#include "base/temporary_folder.h"
#include "commands/commands.h"
#include "engine/ane/apple_compiler.h"
#include "engine/ane/machine.h"
#include "formats/compiled/hwx.h"
#include "mil/dataflow.h"
#include "mil/parser.h"
#include "mil/weight_folder.h"
#include "target/check.h"
#include "text/printable.h"
#include "tools/compile/compilation.h"

namespace propane::tools {
namespace {

using namespace commands;
namespace fs = std::filesystem;

struct Options {
  fs::path file, out;
  std::string chip = target::kDefaultChip;
  int64_t timeout_s = 600;
  bool job = false;
};

// Apple's compiler would open any path, and would not say that a file is missing.
void check_weight_files(const mil::Program& program, const fs::path& folder) {
  mil::WeightFolder weights(folder);
  for (const mil::Function& function : program.functions) {
    for (const mil::Operation& op : function.operations) {
      mil::for_each_value(op, [&](const mil::Value& value) {
        if (const auto* blob = std::get_if<mil::BlobRef>(&value.data)) weights.open(blob->path);
      });
    }
  }
}

// Only the result of an earlier compilation is replaced, so no input can be.
void check_output(const fs::path& out) {
  output_file_name(out);
  check_writable_folder(out.parent_path());
  if (!exists(out)) return;
  const MappedFile earlier(out);
  if (earlier.bytes().empty() || formats::has_hwx_magic(earlier.bytes())) return;
  throw Error("--out {}: is there already, and is not an HWX file; choose another path",
              out.string());
}

std::string describe(const Compilation& compilation) {
  if (compilation.verdict == Compilation::kCrashed) return "no verdict: " + compilation.cause;
  if (compilation.verdict == Compilation::kRefused) return "refused: " + compilation.cause;
  if (!compilation.tasks) return "accepted, but " + compilation.cause;
  return fmt::format("accepted, as {} task{}", *compilation.tasks,
                     *compilation.tasks == 1 ? "" : "s");
}

ExitStatus run(const Options& options, Console& console) {
  exit_on_signal();
  const target::Chip& chip = target::find_chip(options.chip);
  const fs::path source = mil::program_path(options.file);
  const std::chrono::seconds deadline(options.timeout_s);
  if (options.job) {
    run_compile_job(source, chip, options.out, deadline);
    return kDone;
  }
  const mil::Program program = mil::parse_file(source);
  check_weight_files(program, source.parent_path());
  if (!options.out.empty()) check_output(options.out);

  const TemporaryFolder folder;
  const BeforeSignalExit tidy([&] { folder.remove(); });
  const fs::path hwx = folder.path() / "model.hwx";
  const Compilation compilation = compile_in_child(source, chip, hwx, deadline);
  if (compilation.verdict == Compilation::kNoCompiler) throw Error("{}", compilation.cause);
  const bool accepted = compilation.verdict == Compilation::kAccepted;
  const bool writes = accepted && !options.out.empty();
  if (writes) {
    make_folder(absolute(options.out).parent_path());
    write_file(options.out, MappedFile(hwx).bytes());
  }
  // Apple's compiler seldom gives a reason.
  const std::vector<target::Finding> findings = target::check(program, chip);
  if (const target::Finding* error = target::first_error(findings); error != nullptr && !accepted) {
    console.print(target::describe(*error, source.string()));
  }

  const bool stand_in = engine::stand_in_path() != nullptr;
  JsonValue json = compilation.json();
  json.update({{"chip", chip.name},
               {"generation", engine::architecture_of(chip)},
               {"stand_in", stand_in},
               {"detail", describe(compilation)},
               {"out", writes ? JsonValue(options.out.string()) : nullptr}});
  const std::string line =
      fmt::format("{} for {} ({}){}: {}", source.string(), chip.name, engine::architecture_of(chip),
                  stand_in ? ", on the stand-in" : "", describe(compilation));
  return console.finish(json, text::printable_line(line) + "\n",
                        accepted                                       ? kDone
                        : compilation.verdict == Compilation::kRefused ? kFindings
                                                                       : kFailure);
}

}  // namespace

Command mil_compile_command() {
  Command command{.name = "compile",
                  .summary = "On a Mac, have Apple's compiler build a program for any chip",
                  .example = "propane mil compile model.mil --chip m1 --out model.hwx"};
  Options& options = command.bind(run);
  command.path("FILE", options.file, "A model.mil, or its folder").required();
  add_chip(command, options.chip);
  command.path("--out", options.out,
               "The HWX file to write; without it, only the verdict is given");
  command.integer("--timeout", options.timeout_s, {1, 86400}, "Seconds that the compiler may take");
  command.toggle("--job", options.job, "For this command's own child process");
  return command;
}

}  // namespace propane::tools
